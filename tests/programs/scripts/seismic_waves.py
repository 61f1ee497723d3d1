"""An acoustic wave in layered rock, its seismograms, and a tridiagonal solve for ground heat."""

import numpy as np

nz, nx, dt = 14, 12, 0.1
depth, offset = np.mgrid[0:nz, 0:nx]
speed = np.vectorize(lambda z, x: 2.0 if z < 5 + x // 4 else 3.5)(depth, offset)
sponge = np.fromfunction(lambda z, x: 1 - 0.1 * np.exp(-np.minimum(x, nx - 1 - x)), (nz, nx))
time = np.arange(10) * dt
wavelet = (1 - 2 * (6 * (time - 0.3)) ** 2) * np.exp(-((6 * (time - 0.3)) ** 2))

before, now, after = (np.zeros((nz, nx)) for _ in range(3))
receivers, traces = [2, 5, 6, 9], []
inner = np.s_[1:-1, 1:-1]
for pulse in wavelet:
    curvature = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[inner]
    after[inner] = 2 * now[inner] - before[inner] + (speed[inner] * dt) ** 2 * curvature
    after[3, nx // 2] += pulse
    after[0], after[-1, :] = 0, after[-2, :]
    after *= sponge
    before, now, after = now, after, before
    traces.append(now[1, receivers])
gather = np.asarray(traces).T
arrivals = np.apply_along_axis(lambda trace: np.argmax(abs(trace) > 1e-3), 1, gather)
delay = np.correlate(gather[1], gather[2], "full").argmax() - (time.size - 1)

diagonal, heat = np.full(nz, 2.0), 0.1 * speed[:, 0]
heat[[0, -1]] += 10, 40
for i in range(1, nz):
    diagonal[i] -= 1 / diagonal[i - 1]
    heat[i] += heat[i - 1] / diagonal[i - 1]
heat[-1] /= diagonal[-1]
for i in reversed(range(nz - 1)):
    heat[i] = (heat[i] + heat[i + 1]) / diagonal[i]

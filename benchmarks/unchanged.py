"""Plain NumPy programs for `benchmarks.runner`: ``python unchanged.py KIND NAME`` runs one."""

import sys

import numpy as np


def heat(n, steps):
    u = np.zeros((n, n))
    u[0] = 1
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u.sum()


def gravity(n, steps):
    x = np.sin(np.arange(3.0 * n)).reshape(n, 3)
    v = np.zeros_like(x)
    for _ in range(steps):
        d = x[None, :, :] - x[:, None, :]
        v += 1e-4 * (d * ((d**2).sum(2) + 0.1)[:, :, None] ** -1.5).sum(1)
        x += 1e-2 * v
    return (x * x).sum()


def lorenz(steps):
    def slope(s):
        return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

    s, h = np.ones(3), 1e-3
    for _ in range(steps):
        a = slope(s)
        b = slope(s + h / 2 * a)
        c = slope(s + h / 2 * b)
        s = s + h / 6 * (a + 2 * b + 2 * c + slope(s + h * c))
    return s.sum()


def ising(n, flips):
    np.random.seed(0)
    s = np.ones((n, n), int)
    for _ in range(flips):
        i, j = np.random.randint(n), np.random.randint(n)
        cost = 2 * s[i, j] * (s[i - 1, j] + s[(i + 1) % n, j] + s[i, j - 1] + s[i, (j + 1) % n])
        if np.random.random() < np.exp(-cost / 3):
            s[i, j] *= -1
    return s.sum()


def network(steps):
    rng = np.random.default_rng(0)
    x, w, v = rng.normal(size=(64, 16)), rng.normal(size=(16, 32)), np.zeros((32, 1))
    y = np.sin(x[:, :1])
    for _ in range(steps):
        h = np.tanh(x @ w)
        error = (h @ v - y) / len(x)
        w -= 0.05 * x.T @ (error @ v.T * (1 - h * h))
        v -= 0.05 * h.T @ error
    return v.sum()


def recurrence(n):
    u = np.ones(n)
    for i in range(1, n):
        u[i] = 0.5 * u[i - 1] + u[i]
    return u.sum()


def seidel(n, rows):
    u = np.ones((n, n))
    u[0] = 0
    for i in range(1, rows):
        for j in range(1, n - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u.sum()


def cholesky(n, rows):
    a = np.ones((n, n)) + n * np.eye(n)
    for i in range(rows):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return a.sum()


def blend(n, steps):
    a, b = np.linspace(0, 1, n), np.ones(n)
    for _ in range(steps):
        b = 0.5 * b + a * a
    return b.sum()


def fill_rows(n, rounds):
    e, row = np.zeros((n, 8)), np.arange(8.0)
    for _ in range(rounds):
        for i in range(n):
            e[i, :] = row
    return e.sum()


def surface(n):
    from matplotlib.figure import Figure

    x, y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n))
    z = np.sin(x * y)
    Figure().add_subplot(projection="3d").plot_surface(x, y, z, rstride=2, cstride=2)
    return z.sum()


def tall_sum(n):
    return sum(np.ones((n, 1)) * 2)[0]


def nested_index(n):
    g = np.zeros((2, 2, n, n))
    for i in range(n):
        for j in range(n):
            g[0, 1][i, j] = i - j / 2
    return g.sum()


def history(steps, n):
    u = np.zeros((steps, n))
    u[0] = np.sin(np.linspace(0, 6, n))
    for t in range(steps - 1):
        u[t + 1] = u[t] + 0.2 * (np.roll(u[t], 1) - 2 * u[t] + np.roll(u[t], -1))
    return abs(u[-1]).sum()


def lattice_flow(nx, ny, steps):
    cx, cy = [0, 0, 1, 1, 1, 0, -1, -1, -1], [0, 1, 1, 0, -1, -1, -1, 0, 1]
    weights = np.array([16, 4, 1, 4, 1, 4, 1, 4, 1]) / 36
    x, y = np.meshgrid(np.arange(nx), np.arange(ny))
    wall = (x - nx / 4) ** 2 + (y - ny / 2) ** 2 < (ny / 4) ** 2
    f = np.ones((ny, nx, 9)) * weights
    f[:, :, 3] += 0.05
    for _ in range(steps):
        for k in range(9):
            f[:, :, k] = np.roll(np.roll(f[:, :, k], cx[k], axis=1), cy[k], axis=0)
        bounced = f[wall, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        density = f.sum(2)
        u, v = np.sum(f * cx, 2) / density, np.sum(f * cy, 2) / density
        settled = np.zeros(f.shape)
        for k in range(9):
            along = cx[k] * u + cy[k] * v
            shape = 1 + 3 * along + 4.5 * along**2 - 1.5 * (u**2 + v**2)
            settled[:, :, k] = density * weights[k] * shape
        f += (settled - f) / 0.6
        f[wall, :] = bounced
    return (f * f).sum()


def cavity(n, steps):
    p, b = np.zeros((n, n)), np.zeros((n, n))
    b[n // 4, n // 4], b[-n // 4, -n // 4] = 1, -1
    for _ in range(steps):
        old = p.copy()
        around = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
        p[1:-1, 1:-1] = around / 4 - b[1:-1, 1:-1]
        p[:, -1], p[0, :], p[:, 0], p[-1, :] = p[:, -2], p[1, :], p[:, 1], 0
    return abs(p).sum()


def spectral(n, steps):
    k = np.fft.fftfreq(n)
    damping = np.exp(-(k[:, None] ** 2) - k**2)
    u = np.random.default_rng(0).random((n, n))
    for _ in range(steps):
        u = np.fft.ifft2(damping * np.fft.fft2(u + 0.1 * (u - u**3))).real
    return u.sum()


def options(paths, steps):
    np.random.seed(0)
    price = np.full(paths, 100.0)
    for _ in range(steps):
        price = price * np.exp(0.001 + 0.02 * np.random.standard_normal(paths))
    return np.maximum(price - 100, 0).mean()


def clusters(n, steps):
    x = np.random.default_rng(0).random((n, 8))
    centres = x[:10].copy()
    for _ in range(steps):
        labels = ((x[:, None, :] - centres) ** 2).sum(2).argmin(1)
        centres = np.array([x[labels == k].mean(0) for k in range(10)])
    return centres.sum()


PROGRAMS = {
    "small": {
        "heat": lambda: heat(50, 40_000),
        "gravity": lambda: gravity(20, 20_000),
        "Runge-Kutta": lambda: lorenz(40_000),
        "Ising": lambda: ising(32, 120_000),
        "network": lambda: network(15_000),
        "Cholesky": lambda: cholesky(250, 250),
        "lattice flow": lambda: lattice_flow(400, 100, 100),
        "cavity": lambda: cavity(300, 2000),
    },
    "idioms": {
        "rows of 30,000 x 8": lambda: fill_rows(30_000, 40),
        "plot_surface": lambda: surface(400),
        "sum of a column": lambda: tall_sum(1_000_000),
        "G[0, 1][i, j] = v": lambda: nested_index(1000),
        "stencil by elements": lambda: seidel(800, 799),
        "u[t + 1] = f(u[t])": lambda: history(2000, 10_000),
    },
    "large": {
        "heat": lambda: heat(2000, 300),
        "gravity": lambda: gravity(2000, 20),
        "blend": lambda: blend(8_000_000, 150),
        "lattice flow": lambda: lattice_flow(1600, 400, 20),
        "cavity": lambda: cavity(1500, 400),
        "spectral": lambda: spectral(1024, 50),
        "options": lambda: options(2_000_000, 60),
        "clusters": lambda: clusters(400_000, 15),
    },
    "start-up": {"one small array": lambda: np.ones(9).sum()},
}

if __name__ == "__main__":
    print(float(PROGRAMS[sys.argv[1]][sys.argv[2]]()))

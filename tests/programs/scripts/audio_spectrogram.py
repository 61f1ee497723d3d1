"""Filter a noisy chirp, and follow its pitch through a spectrogram."""

import numpy as np

rate, size, hop = 256, 32, 16
t = np.arange(0, 1, 1 / rate)
clean = np.sin(2 * np.pi * (20 + 30 * t) * t)
sound = clean + np.random.default_rng(3).uniform(-0.3, 0.3, t.size)
sound[:10] *= np.linspace(0, 1, 10)

taps = np.sinc(0.8 * np.arange(-7, 8)) * np.hamming(15)
taps /= taps.sum()
filtered = np.convolve(sound, taps, mode="same")
noise_db = 10 * np.log10(np.mean((filtered - clean) ** 2) / np.var(clean))

padded = np.pad(filtered, size // 2, mode="reflect")
frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop]
power = np.abs(np.fft.rfft(frames * np.hanning(size), axis=1)) ** 2
pitch = np.fft.rfftfreq(size, 1 / rate)[power.argmax(axis=1)]

rebuilt = np.zeros_like(padded)
for index, frame in enumerate(frames):
    rebuilt[index * hop : index * hop + size] += frame * np.bartlett(size)

envelope = np.empty(12)
envelope[0] = abs(sound[0])
for i in range(1, len(envelope)):
    envelope[i] = max(abs(sound[i]), 0.9 * envelope[i - 1])

crossings = np.flatnonzero(np.diff(np.signbit(filtered)))
pcm = np.clip(np.round(filtered * 2**15), -(2**15), 2**15 - 1).astype(np.int16)
stereo = np.column_stack((pcm, pcm[::-1])).ravel()

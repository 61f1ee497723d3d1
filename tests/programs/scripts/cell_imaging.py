"""Smooth a micrograph, threshold it, and label and measure its cells."""

import numpy as np

rows, columns = np.ogrid[:20, :16]
image = 20 * np.random.default_rng(7).random((20, 16), dtype=np.float32)
for row, column, size in [(4, 4, 2.5), (14, 5, 3), (9, 12, 2)]:
    image[(rows - row) ** 2 + (columns - column) ** 2 <= size**2] += 150
image = image.astype(np.uint8)


def correlate(image, kernel):
    padded, out = np.pad(image.astype(float), 1, mode="edge"), np.zeros(image.shape)
    for (i, j), weight in np.ndenumerate(kernel):
        out += weight * padded[i : i + image.shape[0], j : j + image.shape[1]]
    return out


smooth = correlate(image, np.outer([1, 2, 1], [1, 2, 1]) / 16)
sobel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
edges = np.hypot(correlate(smooth, sobel), correlate(smooth, np.rot90(sobel)))

counts, levels = np.histogram(smooth, bins=16, range=(0, 256))
below, moments = counts.cumsum(), (counts * levels[:-1]).cumsum()
with np.errstate(divide="ignore", invalid="ignore"):
    between = (moments[-1] * below - moments * below[-1]) ** 2 / (below * (below[-1] - below))
cells = smooth >= levels[np.nanargmax(between) + 1]

labels = np.where(cells, np.arange(1, cells.size + 1).reshape(cells.shape), 0)
while True:
    border = np.pad(labels, 1)
    around = [labels, border[2:, 1:-1], border[:-2, 1:-1], border[1:-1, 2:], border[1:-1, :-2]]
    grown = np.maximum.reduce(around) * cells
    if np.array_equal(grown, labels):
        break
    labels = grown
centres = np.array([np.argwhere(labels == label).mean(axis=0) for label in np.unique(labels)[1:]])
overlay = np.dstack([image] * 3)
overlay[cells] = (255, 0, 0)
thumbnail = overlay.reshape(10, 2, 8, 2, 3).max(axis=(1, 3))
stored = np.packbits(cells, axis=-1)

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tests.harness import place, sample

FIELD = sample(12, 9)


def pixels(source, a):
    figure = Figure((1, 1), 60)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    eval(source, {"axes": axes, "a": a, "np": np})
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


@pytest.mark.parametrize(
    "source",
    [
        "axes.plot(a[:, 0].cumsum(), a)",
        "axes.scatter(a[:, 0], a[:, 1], c=a[:, 2], s=abs(a[:, 3]))",
        "axes.imshow(a, vmin=a.min(), vmax=a.max() / 2)",
        "axes.pcolormesh(a)",
        "axes.contourf(a)",
        "axes.hist(a.ravel())",
        "axes.stairs(*np.histogram(a))",
        "axes.bar(a[0], a[1])",
        "axes.errorbar(a[0], a[1], abs(a[2]))",
        "axes.fill_between(a[0], a[1], a.mean())",
        "axes.quiver(a, a[::-1])",
    ],
)
def test_the_picture_is_the_same(source):
    np.testing.assert_array_equal(pixels(source, place(FIELD, "rows")), pixels(source, FIELD))

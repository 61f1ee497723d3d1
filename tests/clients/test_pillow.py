import numpy as np
import pytest
from PIL import Image

from tests.harness import place, sample


@pytest.mark.parametrize("layout", ["rows", "columns", "replicated"])
@pytest.mark.parametrize("shape", [(12, 9), (12, 9, 3)])
def test_an_image_is_made_from_a_distributed_array(shape, layout):
    pixels = (abs(sample(*shape)) * 50).astype(np.uint8)
    assert Image.fromarray(place(pixels, layout)) == Image.fromarray(pixels)
    assert Image.fromarray(place(pixels, layout)[::-1, 1:]) == Image.fromarray(pixels[::-1, 1:])

"""NumPy's uniform numbers, drawn on the GPU: each thread jumps to its own place in the stream.

PCG's state moves by ``s -> a * s + c``, modulo 2**128. After n steps it has moved by the first step
times ``1 + a + ... + a**(n - 1)``, and that sum is put together from a table, by the digits of n.
"""

from functools import cache
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda.copies import upload
from distarray.layout.boxes import Box, Shape

_MULTIPLIERS = {"PCG64": 0x2360ED051FC65DA44385DF649FCCF645, "PCG64DXSM": 0xDA942042E4DD58B5}
_PERIOD = 1 << 128
_DIGITS = 12
"""Hexadecimal ones, of a place in an array."""

_PREAMBLE = """
typedef unsigned long long Word;
struct Long { Word low, high; };

// a * b + c
__device__ Long affine(Long a, Long b, Long c) {
  const Word a0 = (unsigned)a.low, a1 = a.low >> 32, b0 = (unsigned)b.low, b1 = b.low >> 32;
  const Word middle = a1 * b0 + (a0 * b0 >> 32);
  const Word carry = a1 * b1 + (middle >> 32) + ((a0 * b1 + (unsigned)middle) >> 32);
  const Word low = a.low * b.low + c.low;
  return {low, carry + a.low * b.high + a.high * b.low + c.high + (low < c.low)};
}

__device__ Long jump(Long sum, Word count, const Word *table) {
  for (; count; count >>= 4, table += 64) {
    const Word *entry = table + 4 * (count & 15);
    sum = affine({entry[0], entry[1]}, sum, {entry[2], entry[3]});
  }
  return sum;
}

__device__ Word scrambled_PCG64(Long state) {
  const Word word = state.low ^ state.high, turn = state.high >> 58;
  return word >> turn | word << (-turn & 63);
}

__device__ Word scrambled_PCG64DXSM(Long state) {
  const Word word = (state.high ^ state.high >> 32) * 0xda942042e4dd58b5ULL;
  return (word ^ word >> 48) * (state.low | 1);
}
"""
_PLACE = """
Word rest = i, tile_at = 0, within = 0, array_step = 1, tile_step = 1;
for (int axis = geometry.size() / 4 - 1; axis >= 0; axis--) {
  const Word length = geometry[4 * axis], side = geometry[4 * axis + 1];
  const Word extent = geometry[4 * axis + 3], at = geometry[4 * axis + 2] + rest % extent;
  const Word corner = at - at % side;
  tile_at += corner * array_step, array_step *= length;
  within += (at - corner) * tile_step, tile_step *= length - corner < side ? length - corner : side;
  rest /= extent;
}
auto word = [&](Word number) {
  const Long sum = jump(jump({0, 0}, tile_at, &tile_jumps[0]), number, &unit_jumps[0]);
  return SCRAMBLED(affine(sum, {step_low, step_high}, {state_low, state_high}));
};
"""
# Singles take half a word each, and the first may be left over from an earlier draw.
_NUMBERS = {
    "float64": "y = (word(within) >> 11) / 9007199254740992.0",
    "float32": """
        const Word place = within - has_spare;
        const unsigned bits = within < has_spare ? spare : word(place / 2) >> (place % 2 * 32);
        y = (bits >> 8) / 16777216.0f
    """,
}


@cache
def _kernel(generator: str, dtype: str) -> Any:
    arrays = [f"raw uint64 {name}" for name in ("geometry", "unit_jumps", "tile_jumps")]
    words = ("state_low", "state_high", "step_low", "step_high", "has_spare", "spare")
    return cupy.ElementwiseKernel(
        ", ".join([*arrays, *[f"uint64 {name}" for name in words]]),
        f"{dtype} y",
        _PLACE.replace("SCRAMBLED", f"scrambled_{generator}") + _NUMBERS[dtype],
        "distarray_uniform",
        preamble=_PREAMBLE,
    )


def _words(*numbers: int) -> Any:
    return np.array([(n % (1 << 64), n % _PERIOD >> 64) for n in numbers], np.uint64).ravel()


@cache
def _jumps(multiplier: int, unit: int) -> Any:
    """For each value of each digit of n: the power and the sum for n times `unit` steps."""
    # The larger modulus lets the sum be had by an exact division.
    modulus, table = (multiplier - 1) * _PERIOD, list[int]()
    base = pow(multiplier, unit, modulus)
    for _ in range(_DIGITS):
        power = 1
        for _ in range(16):
            table += power, (power - 1) // (multiplier - 1)
            power = power * base % modulus
        base = power
    jumps = upload(_words(*table))
    cupy.cuda.get_current_stream().synchronize()  # Other streams may use it later.
    return jumps


def draw_uniform(
    block: Any, box: Box, shape: Shape, state: dict[str, Any], tile: Shape, spacing: int
) -> None:
    """Fill a plain CuPy array with `box` of an array of `shape`, drawn from a generator's `state`.

    Each `tile` is drawn in C order, `spacing` times its corner's flat index into the stream.
    """
    name, start, increment = state["bit_generator"], state["state"]["state"], state["state"]["inc"]
    multiplier = _MULTIPLIERS[name]
    if name == "PCG64":  # It steps before it draws, and the other one after.
        start = multiplier * start + increment
    geometry = [(n, side, first, stop - first) for n, side, (first, stop) in zip(shape, tile, box)]
    _kernel(name, block.dtype.name)(
        upload(np.array(geometry, np.uint64).ravel()),
        _jumps(multiplier, 1),
        _jumps(multiplier, spacing),
        *_words(start, (multiplier - 1) * start + increment),
        *_words(state["has_uint32"] + (state["uinteger"] << 64)),
        block,
    )

"""Steps that reduce rows, and those that come before and after them, as one CUDA kernel.

A *row* is all the elements along the reduced axes. Some threads of a block, its *lanes*, go through
it once for each reduction and once for the outputs, and store nothing in between. A few long rows
can be cut into *parts*, each with results of its own.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import cupy

from distarray.backends.cuda import statements
from distarray.backends.cuda.statements import Step, c_type, variable
from distarray.backends.host import DType

_THREADS, _WARP = 256, 32
_BLOCKS = 2048
"""About as many as keep a large GPU busy."""
_SHORTEST_PART, _LONGEST_WALK = 64, 1024
"""In elements for each thread."""

_PREAMBLE = f"""
template <class T> struct Found {{ T value; long long at; }};
struct alignas(16) Slot {{ char bytes[16]; }};

template <class T, class Merge>
__device__ T across_lanes(T own, Merge merge, int lane, int lanes, int spacing) {{
  __shared__ Slot slots[{_THREADS}];
  T *mine = reinterpret_cast<T *>(slots) + threadIdx.x;
  *mine = own;
  for (int gap = lanes / 2; gap; gap /= 2) {{
    __syncthreads();
    if (lane < gap) *mine = merge(*mine, mine[gap * spacing]);
  }}
  __syncthreads();
  return mine[-lane * spacing];
}}
"""
# Threads past the last row go through that one again, since all must reach the barriers.
_START = f"""
const int lane = threadIdx.x / spacing % lanes, part = blockIdx.x % parts;
const long long wanted = blockIdx.x / parts * ({_THREADS}LL / lanes)
    + (spacing == 1 ? threadIdx.x / lanes : threadIdx.x % spacing);
const long long row = wanted < rows ? wanted : rows - 1;
const long long first = length * part / parts + lane, stop = length * (part + 1) / parts;
"""
_WALK = "for (long long j = first; j < stop; j += lanes) {"


class Listing(NamedTuple):
    """What a kernel computes. The C of a step may use ``j``, the element's place in its row."""

    steps: tuple[Step, ...]
    inputs: tuple[DType, ...]
    numbers: int
    """So many of the inputs, the last, are the host's numbers."""
    varying: frozenset[int]
    """The steps and inputs that have a value for each element. Others have one for each row."""
    outputs: tuple[tuple[int, DType], ...]


@lru_cache(1024)
def _kernel(listing: Listing) -> Any:
    """An array that varies is given twice: as the start of each row, and as the first row."""
    steps, inputs, numbers, varying, outputs = listing
    types, arrays = list(map(c_type, inputs)), len(inputs) - numbers

    def element(name: str) -> str:
        return f"{name}_start[&{name}_line[j] - &{name}_line[0]]"

    def walk(numbers: Sequence[int], ending: list[str]) -> list[str]:
        needed = varying.intersection(numbers)
        for k in reversed(range(len(steps))):
            needed |= varying.intersection(steps[k].arguments if k in needed else ())
        defined = [
            statements.definition(k, steps, types)
            if k >= 0
            else f"const {types[~k]} x{~k} = {element(variable(k))};"
            for k in sorted(needed)
        ]
        return [_WALK, *defined, *ending, "}"]

    given, made, lines = list[str](), list[str](), [_START]
    for k, dtype in enumerate(inputs[:arrays]):
        given.append(f"raw {dtype} x{k}_rows")
        if ~k in varying:
            given.append(f"raw {dtype} x{k}_line")
            lines.append(f"const {types[k]} *x{k}_start = &x{k}_rows[row];")
        else:
            lines.append(f"const {types[k]} x{k} = x{k}_rows[row];")
    given += [f"{dtype} x{k}" for k, dtype in enumerate(inputs) if k >= arrays]
    for k, step in enumerate(steps):
        if step.reduces:
            kind, term = step.result, variable(step.arguments[0])
            merged = statements.assignment("a", step, [("a", kind), ("b", kind)])
            lines += [f"{kind} v{k};", f"auto merge{k} = []({kind} a, {kind} b) {{"]
            lines += [merged, "return a; };"]
            lines += walk(step.arguments, [f"v{k} = j == first ? {term} : merge{k}(v{k}, {term});"])
            lines.append(f"v{k} = across_lanes(v{k}, merge{k}, lane, lanes, spacing);")
        elif k not in varying:
            lines.append(statements.definition(k, steps, types))
    stores = []
    lines.append("if (wanted >= rows) return;")
    for k, (number, dtype) in enumerate(outputs):
        made.append(f"raw {dtype} y{k}_rows")
        if number in varying:
            made.append(f"raw {dtype} y{k}_line")
            lines.append(f"{c_type(dtype)} *y{k}_start = &y{k}_rows[row];")
            stores.append(f"{element(f'y{k}')} = v{number};")
        else:
            lines.append(f"if (!lane) y{k}_rows[row * parts + part] = v{number};")
    lines += walk([number for number, _ in outputs], stores) if stores else []
    given += ["int64 rows", "int64 length", "int32 parts", "int32 lanes", "int32 spacing"]
    return cupy.ElementwiseKernel(
        ", ".join(given),
        ", ".join(made),
        "\n".join(lines),
        "distarray_rows",
        reduce_dims=False,
        preamble=statements.preamble(steps) + _PREAMBLE,
        options=statements.OPTIONS,
    )


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def run_rows(
    listing: Listing,
    inputs: Sequence[Any],
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    *,
    in_parts: bool = False,
    innermost: int | None = None,
    into: Any = None,
) -> list[Any] | None:
    """The outputs for plain CuPy arrays that broadcast to `shape`; None if that would be slow.

    Rows run along `axes`, the last fastest. Outputs for each row keep those at length 1, and
    `in_parts` they have one more axis, for the parts. The `innermost` axis in memory is by default
    that of the largest input. If rows have one part, a lone output goes `into` any array given.
    """
    kept = tuple([axis for axis in range(len(shape)) if axis not in axes])
    rows, length = prod([shape[axis] for axis in kept]), prod([shape[axis] for axis in axes])
    count = len(inputs) - listing.numbers
    arrays = [cupy.broadcast_to(x, shape) for x in inputs[:count]]
    largest = arrays[max(range(count), key=lambda k: inputs[k].size)]
    steps = {axis: abs(step) for axis, step in enumerate(largest.strides) if shape[axis] > 1}
    # Neighbouring threads must take neighbouring addresses, be those in one row or in several.
    if innermost is None:
        innermost = min(steps, key=steps.__getitem__, default=None)
    across = innermost in kept
    most = _THREADS // min(_power_of_two(2 * rows - 1), _WARP) if across else _THREADS
    lanes = min(most, _power_of_two(length // 4))
    blocks = -(-rows * lanes // _THREADS)
    parts = max(min(_BLOCKS // blocks, length // (lanes * _SHORTEST_PART)), 1)
    if not in_parts and parts > _BLOCKS // 128 and length > lanes * _LONGEST_WALK:
        return None
    parts = parts if in_parts else 1

    def views(x: Any, varies: bool) -> list[Any]:
        x = x.transpose(*kept, *axes)
        starts = x[(..., *[0] * len(axes))] if kept else x[(None, *[0] * len(axes))]
        return [starts, x[(*[0] * len(kept), ...)]] if varies else [starts]

    given = [view for k, x in enumerate(arrays) for view in views(x, ~k in listing.varying)]
    reduced = [1 if axis in axes else n for axis, n in enumerate(shape)] + [parts] * in_parts
    outputs, made = [], []
    for number, dtype in listing.outputs:
        own = shape if number in listing.varying else reduced
        outputs.append(cupy.empty(own, dtype) if into is None or parts > 1 else into.reshape(own))
        made += views(outputs[-1], True) if number in listing.varying else outputs[-1:]
    geometry = rows, length, parts, lanes, _THREADS // lanes if across else 1
    size = blocks * parts * _THREADS
    _kernel(listing)(*given, *inputs[count:], *geometry, *made, size=size, block_size=_THREADS)
    return outputs

"""The source of a CUDA kernel: elementwise steps, and any reductions of rows among them.

A *row* is all the elements along the reduced axes. Some threads of a block, its *lanes*, go through
it once for each reduction and once for the outputs, and store nothing in between. Several blocks
can share a row, as its *parts*. The last of them to finish merges their results, in a fixed order.
Without a reduction, all elements are one row with many parts.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cupy

from distarray.backends.cuda import statements
from distarray.backends.cuda.statements import Step, c_type, variable
from distarray.backends.host import DType

THREADS = 256
"""In a block."""
LARGEST_RESULT = 16
"""The bytes of what a reduction carries along, at most."""

_ADDRESSES = """
template <int KINDS> struct Place { long long bytes[KINDS]; };

template <class T, int KIND> struct Array {
  char *data;
  template <class At> __device__ T &operator[](const At &place) const {
    return *reinterpret_cast<T *>(data + place.bytes[KIND]);
  }
};

template <int OPERANDS, int AXES, int KINDS> struct Geometry {
  long long offsets[OPERANDS], lengths[AXES], strides[KINDS][AXES];
  long long rows, length, parts, lanes, spacing;

  template <int FIRST, int STOP> __device__ Place<KINDS> moved(Place<KINDS> place, Index i) const {
    #pragma unroll
    for (int axis = STOP - 1; axis >= FIRST; axis--) {
      const Index n = lengths[axis], steps = axis > FIRST ? i % n : i;
      i /= n;
      #pragma unroll
      for (int k = 0; k < KINDS; k++) place.bytes[k] += (long long)steps * strides[k][axis];
    }
    return place;
  }
};
"""
_ACROSS_LANES = f"""
template <class T> struct Found {{ T value; long long at; }};
struct alignas({LARGEST_RESULT}) Slot {{ char bytes[{LARGEST_RESULT}]; }};

template <class T, class Merge>
__device__ T across_lanes(T own, Merge merge, int lane, int lanes, int spacing, int filled) {{
  __shared__ Slot slots[{THREADS}];
  T *mine = reinterpret_cast<T *>(slots) + threadIdx.x;
  *mine = own;
  for (int gap = lanes / 2; gap; gap /= 2) {{
    __syncthreads();
    if (lane < gap && lane + gap < filled) *mine = merge(*mine, mine[gap * spacing]);
  }}
  __syncthreads();
  return mine[-lane * spacing];
}}

// Whether the other blocks of these rows have stored their results. The count then returns to 0.
__device__ bool is_last_part(unsigned *finished, unsigned parts) {{
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (!threadIdx.x) is_last = atomicInc(finished + blockIdx.x / parts, parts - 1) == parts - 1;
  __syncthreads();
  __threadfence();
  return is_last;
}}
"""
_ONE_ROW = f"""
const bool is_spare = false;
const Index row = 0, length = g.length;
const Index lane = Index(blockIdx.x) * {THREADS} + threadIdx.x;
const Index first = lane, gap = Index(gridDim.x) * {THREADS};
"""
# Spare threads, past the last row, go through that one again, since all must reach the barriers.
_ROWS = f"""
const unsigned lanes = g.lanes, spacing = g.spacing, lane = threadIdx.x / spacing % lanes;
const unsigned parts = g.parts, part = blockIdx.x % parts;
const Index wanted = Index(blockIdx.x / parts) * ({THREADS} / lanes)
    + (spacing == 1 ? threadIdx.x / lanes : threadIdx.x % spacing);
const bool is_spare = wanted >= g.rows;
const Index row = is_spare ? g.rows - 1 : wanted, length = g.length;
const Index first = part * lanes + lane, gap = parts * lanes;
"""
_MERGING = """
if (parts > 1) {{
  auto *const results = static_cast<decltype(v{k}) *>(partials) + row * parts;
  if (!lane && !is_spare) results[part] = v{k};
  if (!is_last_part(finished, parts)) return;
  const int count = (parts + lanes - 1 - lane) / lanes;
  #pragma unroll 8
  for (int n = 0; n < count; n++)
    v{k} = n ? merge{k}(v{k}, results[lane + n * lanes]) : results[lane];
  v{k} = across_lanes(v{k}, merge{k}, lane, lanes, spacing, parts);
}}"""
_EACH_OF_BATCH = """
#pragma unroll
for (int item = 0; item < BATCH; item++) if (const Index j = batch + item * gap; j < length) {"""


class Listing(NamedTuple):
    """What a kernel computes. The C of a step may use ``j``, the element's place in its row."""

    steps: tuple[Step, ...]
    inputs: tuple[DType, ...]
    varying: frozenset[int]
    """The steps and inputs that have a value for each element. Others have one for each row."""
    outputs: tuple[tuple[int, DType], ...]

    @property
    def reductions(self) -> list[int]:
        """The steps that reduce."""
        return [k for k, step in enumerate(self.steps) if step.reduces]

    @property
    def takes_parts(self) -> bool:
        """Whether it has one reduction, and no element of an output has to wait for that."""
        stored = [k for k, _ in self.outputs if k in self.varying]
        return len(self.reductions) == 1 and max(stored, default=-1) < self.reductions[0]

    @property
    def batch(self) -> int:
        """How many elements a thread reads at a time. Several hide the latency of memory."""
        if any([step.loop.is_slow for step in self.steps]):
            return 1  # With four, a chain of a few remainders takes ten seconds to compile.
        loads = len([k for k in self.varying if k < 0])
        return 4 if loads <= 6 and len(self.steps) <= 16 else 2 if loads <= 12 else 1


class Signature(NamedTuple):
    """All that a kernel is specialised for."""

    listing: Listing
    kinds: tuple[int | None, ...]
    """Which strides each input and output has; None for a number. Equal ones are listed once."""
    kept: int
    axes: int
    """So many axes there are, of which the first are `kept`."""
    is_huge: bool
    """Whether elements are counted in 64 bits, which are slow to divide."""


@lru_cache(1024)
def compiled(signature: Signature) -> Any:
    """A kernel that takes the inputs, the outputs, what parts need, and a ``Geometry``."""
    writer, listing = _Writer(signature), signature.listing
    name = "distarray_rows" if listing.reductions else "distarray_chain"
    lines = [
        statements.preamble(listing.steps, writer.types),
        f"typedef unsigned {'long long' if signature.is_huge else 'int'} Index;",
        f"enum {{ BATCH = {listing.batch} }};",
        _ADDRESSES,
        _ACROSS_LANES if listing.reductions else "",
        f'extern "C" __global__ void {name}({", ".join(writer.parameters())}) {{',
        *writer.body(),
        "}",
    ]
    return cupy.RawKernel("\n".join(lines), name).kernel


class _Writer:
    """Inputs are called ``x0``, ``x1`` and so on, outputs ``y0``, and steps' results ``v0``."""

    def __init__(self, signature: Signature) -> None:
        self.listing, self.kinds, self.kept, self.axes, _ = signature
        self.steps, inputs, self.varying, self.outputs = self.listing
        self.types = list(map(c_type, (*inputs, *[dtype for _, dtype in self.outputs])))
        self.count = len(inputs)
        self.names = [f"x{k}" for k in range(len(inputs))]
        self.names += [f"y{k}" for k in range(len(self.outputs))]
        self.kind_count = len(set(self.kinds) - {None})

    def parameters(self) -> list[str]:
        types = ["const " * (k < self.count) + each for k, each in enumerate(self.types)]
        operands = [
            f"{held} {name}" if kind is None else f"Array<{held}, {kind}> {name}_array"
            for name, held, kind in zip(self.names, types, self.kinds)
        ]
        geometry = f"Geometry<{len(self.kinds)}, {self.axes}, {self.kind_count}>"
        return [*operands, "void *partials", "unsigned *finished", f"const {geometry} g"]

    def body(self) -> list[str]:
        lines = [_ROWS if self.listing.reductions else _ONE_ROW]
        lines.append(f"const auto start = g.moved<0, {self.kept}>({{}}, row);")
        for k in [k for k, kind in enumerate(self.kinds) if kind is not None]:
            lines.append(f"{self.names[k]}_array.data += g.offsets[{k}];")
            if k < self.count and ~k not in self.varying:
                lines.append(f"const {self.types[k]} x{k} = x{k}_array[start];")
        elementwise = [k for k, (number, _) in enumerate(self.outputs) if number in self.varying]
        early, late = (elementwise, []) if self.listing.takes_parts else ([], elementwise)
        for k, step in enumerate(self.steps):
            if step.reduces:
                lines += self._reduction(k, early)
            elif k not in self.varying:
                lines.append(statements.definition(k, self.steps, self.types))
        for k in [k for k in range(len(self.outputs)) if k not in elementwise]:
            lines.append(f"if (!lane) {self._store(k, 'start')}")
        return lines + (self._walk((), late) if late else [])

    def _store(self, k: int, place: str) -> str:
        number, held = self.outputs[k][0], self.types[self.count + k]
        value = statements.cast(variable(number), self.steps[number].result, held)
        return f"if (!is_spare) y{k}_array[{place}] = {value};"

    def _reduction(self, k: int, outputs: Sequence[int]) -> list[str]:
        step = self.steps[k]
        kind, term = step.result, variable(step.arguments[0])
        merged = statements.assignment("a", step, [("a", kind), ("b", kind)])
        gathering = f"v{k} = j == first ? {term} : merge{k}(v{k}, {term});"
        return [
            f"{kind} v{k};",
            f"auto merge{k} = []({kind} a, {kind} b) {{ {merged} return a; }};",
            *self._walk(step.arguments, outputs, gathering),
            f"v{k} = across_lanes(v{k}, merge{k}, lane, lanes, spacing, lanes);",
            _MERGING.format(k=k) if self.listing.takes_parts else "",
        ]

    def _walk(self, terms: Iterable[int], outputs: Sequence[int], ending: str = "") -> list[str]:
        """A loop over the row. A thread writes to a batch only once it has read all of it."""
        needed = self.varying.intersection([*terms, *[self.outputs[k][0] for k in outputs]])
        for k in reversed(range(len(self.steps))):
            needed |= self.varying.intersection(self.steps[k].arguments if k in needed else ())
        read = sorted([~k for k in needed if k < 0])
        computed = sorted([k for k in needed if k >= 0])
        return [
            "for (Index batch = first; batch < length; batch += BATCH * gap) {",
            f"Place<{self.kind_count}> places[BATCH];",
            *[f"{self.types[k]} x{k}_batch[BATCH];" for k in read],
            _EACH_OF_BATCH,
            f"places[item] = g.moved<{self.kept}, {self.axes}>(start, j);",
            *[f"x{k}_batch[item] = x{k}_array[places[item]];" for k in read],
            "}",
            _EACH_OF_BATCH,
            *[f"const {self.types[k]} x{k} = x{k}_batch[item];" for k in read],
            *[statements.definition(k, self.steps, self.types) for k in computed],
            *[self._store(k, "places[item]") for k in outputs],
            ending,
            "}}",
        ]

"""The kernels whose results IEEE 754 or two's complement fix, so that LLVM's bits are NumPy's."""

import platform
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from distarray.backends.llvm.builder import BOOL, Builder, DType, Vector, real_of, stored_type
from distarray.backends.llvm.memory import Lanes
from distarray.backends.programs import ELSEWHERE, Kernel, place, take

Operation = Callable[..., Vector]
"""Takes the builder, and operands of the dtypes that the kernel takes."""

DOUBT = 16
"""Joins NumPy's floating-point flags to say that only NumPy can tell the results."""
_HAS_QUIET_COMPARISONS = platform.machine().lower() in ("x86_64", "amd64")
"""Elsewhere, a comparison that does not flag NaNs goes a lane at a time."""


def _instruction(floats: str, integers: str, b: Builder, x: Vector, y: Vector) -> Vector:
    name = floats if x.dtype.kind in "fc" else integers
    pairs = zip(x.parts, y.parts)
    return Vector(x.dtype, *[b.let(f"{name} {b.typed(p)}, {q.name}") for p, q in pairs])


_add, _subtract = partial(_instruction, "fadd", "add"), partial(_instruction, "fsub", "sub")
_multiply, _divide = partial(_instruction, "fmul", "mul"), partial(_instruction, "fdiv", "")
_and, _or, _xor = (partial(_instruction, "", name) for name in ("and", "or", "xor"))


def _suffix(b: Builder, dtype: DType) -> str:
    """How the name of an intrinsic spells a vector type."""
    return f"v{b.width}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _intrinsic(name: str, b: Builder, *operands: Vector) -> Vector:
    dtype = operands[0].dtype
    name = f"{name}.{_suffix(b, dtype)}"
    return Vector(
        dtype, b.intrinsic(name, b.type(dtype), *[(b.type(dtype), x.name) for x in operands])
    )


def _compare(relation: str, b: Builder, x: Vector, y: Vector) -> Vector:
    kind = x.dtype.kind
    if kind == "c":
        both = [_compare(relation, b, p, q) for p, q in zip(x.parts, y.parts)]
        return (_and if relation == "eq" else _or)(b, *both)
    if kind != "f":
        sign = "" if relation in ("eq", "ne") else "s" if kind == "i" else "u"
        return Vector(BOOL, b.let(f"icmp {sign}{relation} {b.typed(x)}, {y.name}"))
    # A plain fcmp may flag a NaN as an invalid value, which NumPy's comparisons do not.
    predicate = "une" if relation == "ne" else f"o{relation}"
    if not _HAS_QUIET_COMPARISONS:
        return _compare_numbers(predicate, b, x, y)
    rules = [("metadata", f'!"{word}"') for word in (predicate, "fpexcept.maytrap")]
    if b.width > 1:
        name = f"experimental.constrained.fcmp.{_suffix(b, x.dtype)}"
        vectors = [(b.type(x.dtype), z.name) for z in (x, y)]
        return Vector(BOOL, b.intrinsic(name, b.type(BOOL), *vectors, *rules))
    # With AVX-512, LLVM 20 aborts the process at such a comparison of vectors of one lane.
    name = f"experimental.constrained.fcmp.f{8 * x.dtype.itemsize}"
    scalars = [(stored_type(x.dtype), b.let(f"extractelement {b.typed(z)}, i32 0")) for z in (x, y)]
    return Vector(BOOL, b.splat("i1", b.intrinsic(name, "i1", *scalars, *rules)))


def _compare_numbers(predicate: str, b: Builder, x: Vector, y: Vector) -> Vector:
    """Compare with zeros in place of NaNs, which are told by their bits."""
    integer, zero = np.dtype(f"i{x.dtype.itemsize}"), b.constant(x.dtype, 0)
    infinity = b.constant(integer, np.array(np.inf, x.dtype).view(integer).item())
    sizes = [b.let(f"bitcast {b.typed(_absolute(b, z))} to {b.type(integer)}") for z in (x, y)]
    numbers = _and(b, *[_compare("le", b, Vector(integer, size), infinity) for size in sizes])
    x, y = (_where(b, numbers, z, zero) for z in (x, y))
    holds = Vector(BOOL, b.let(f"fcmp {predicate} {b.typed(x)}, {y.name}"))
    return _where(b, numbers, holds, b.constant(BOOL, predicate == "une"))


def _where(b: Builder, mask: Vector, x: Vector, y: Vector) -> Vector:
    pairs = [f"{b.typed(p)}, {b.typed(q)}" for p, q in zip(x.parts, y.parts)]
    return Vector(x.dtype, *[b.let(f"select {b.typed(mask)}, {pair}") for pair in pairs])


def _choose(b: Builder, mask: Vector, x: Vector, y: Vector) -> Vector:
    """``np.where``, which copies the bytes of booleans."""
    chosen = _where(b, mask, x, y)
    if not (x.raw or y.raw):
        return chosen
    both = [Vector(np.dtype(np.uint8), b.bytes_of(each)) for each in (x, y)]
    return chosen._replace(raw=_where(b, mask, *both).name)


def _same(b: Builder, x: Vector) -> Vector:
    return x


def _negative(b: Builder, x: Vector) -> Vector:
    if x.dtype.kind in "iu":
        return _subtract(b, b.constant(x.dtype, 0), x)
    return Vector(x.dtype, *[b.let(f"fneg {b.typed(part)}") for part in x.parts])


def _conjugate(b: Builder, x: Vector) -> Vector:
    return x._replace(imag=_negative(b, x.parts[1]).name) if x.imag else x


def _absolute(b: Builder, x: Vector) -> Vector:
    if x.dtype.kind == "i":
        return _intrinsic("smax", b, x, _negative(b, x))
    return _intrinsic("fabs", b, x) if x.dtype.kind == "f" else x._replace(raw="")


def _invert(b: Builder, x: Vector) -> Vector:
    return _xor(b, x, b.constant(x.dtype, -1))


def _extreme(relation: str, b: Builder, x: Vector, y: Vector) -> Vector:
    first = _compare(relation, b, x, y)
    return _where(b, _or(b, first, _compare("ne", b, x, x)), x, y)


@cache
def _second_zero_wins() -> bool:
    """Whether NumPy's extremes of 0.0 and -0.0 are those of `_extreme`, as they are on x86."""
    zeros = [np.resize(np.array([0.0, -0.0], code), 77) for code in "fd"]
    pairs = [(f(-x, x), x) for f in (np.maximum, np.minimum) for x in zeros]
    return all([result.tobytes() == x.tobytes() for result, x in pairs])


def _product(b: Builder, x: Vector, y: Vector) -> Vector:
    if not x.imag:
        return _multiply(b, x, y)
    (p, q), (r, s) = x.parts, y.parts
    real = _intrinsic("fma", b, p, r, _negative(b, _multiply(b, q, s)))
    return Vector(x.dtype, real.name, _intrinsic("fma", b, p, s, _multiply(b, q, r)).name)


@cache
def _fuses(dtype: DType) -> bool:
    """Whether NumPy's complex products are those of `_product`, as they are where FMA is fast."""
    x, y = np.exp(1j * np.arange(74.0)).astype(dtype).reshape(2, -1)

    def fused(a: Any, b: Any, rest: Any) -> Any:
        return type(a)(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(rest)))

    return all(
        (z.real, z.imag) == (fused(p, r, -(q * s)), fused(p, s, q * r))
        for other, products in ((y, x * y), (x, np.square(x)))
        for p, q, r, s, z in zip(x.real, x.imag, other.real, other.imag, products)
    )


def _float_remainder(b: Builder, x: Vector, y: Vector) -> Vector:
    """One fused step is exact, given the whole quotient; the rounded one may be too large by 1."""
    quotient, zero = _intrinsic("floor", b, _divide(b, x, y)), b.constant(x.dtype, 0)
    limit = b.constant(x.dtype, 2 ** (np.finfo(x.dtype).nmant - 1))
    exact = _compare("lt", b, _absolute(b, quotient), limit)
    _doubt_unless(b, _and(b, exact, _against_infinity("lt", b, y)))
    first = _intrinsic("fma", b, _negative(b, quotient), y, x)
    second = _intrinsic("fma", b, _subtract(b, b.constant(x.dtype, 1), quotient), y, x)
    wrong = _where(
        b,
        _compare("lt", b, y, zero),
        _compare("gt", b, first, zero),
        _compare("lt", b, first, zero),
    )
    return _intrinsic("copysign", b, _where(b, wrong, second, first), y)


def _logical(operation: Operation, b: Builder, *operands: Vector) -> Vector:
    return operation(b, *[cast(b, x, BOOL) for x in operands])


def _against_infinity(relation: str, b: Builder, x: Vector) -> Vector:
    return _compare(relation, b, _absolute(b, x), b.constant(x.dtype, np.inf))


def _shift(name: str, b: Builder, x: Vector, y: Vector) -> Vector:
    """NumPy shifts everything out if the count is negative or too large."""
    unsigned, most = np.dtype(f"u{x.dtype.itemsize}"), 8 * x.dtype.itemsize - 1
    fits = _compare("le", b, y._replace(dtype=unsigned), b.constant(unsigned, most))
    if name == "lshr" and x.dtype.kind == "i":
        return _instruction("", "ashr", b, x, _where(b, fits, y, b.constant(x.dtype, most)))
    return _where(b, fits, _instruction("", name, b, x, y), b.constant(x.dtype, 0))


def _take(dtype: DType, b: Builder, index: Vector, entries: Vector, last: Vector) -> Vector:
    start, last_index = (b.let(f"extractelement {b.typed(x)}, i32 0") for x in (entries, last))
    table, places = b.let(f"inttoptr i64 {start} to ptr"), []
    for lane in range(b.width):
        own = b.let(f"extractelement {b.typed(index)}, i32 {lane}")
        inside = b.intrinsic("umin.i64", "i64", ("i64", own), ("i64", last_index))
        places.append(b.offset(table, inside, dtype.itemsize))
    return Lanes(b, "0").gather(dtype, places)


def _place(b: Builder, before: Vector, index: Vector, *axis: Vector) -> Vector:
    (start, count, length, step), unsigned = axis, np.dtype(np.uintp)
    own = _subtract(b, _from_start(b, index, length), start)
    inside = _compare("lt", b, own._replace(dtype=unsigned), count._replace(dtype=unsigned))
    moved = _add(b, before, _multiply(b, own, step))
    return _where(b, inside, moved, b.constant(own.dtype, ELSEWHERE))


def _from_start(b: Builder, x: Vector, length: Vector) -> Vector:
    return _where(b, _compare("lt", b, x, b.constant(x.dtype, 0)), _add(b, x, length), x)


def _integer_remainder(b: Builder, x: Vector, y: Vector) -> Vector:
    """Division has no vectors. An index that has just left its range, as most have, needs none."""
    zero = b.constant(x.dtype, 0)

    def divided() -> Vector:
        # For 0 NumPy warns, and for -1 the processor may trap.
        usable = _or(b, _compare("gt", b, y, zero), _compare("lt", b, y, b.constant(y.dtype, -1)))
        _doubt_unless(b, usable)
        rest = _instruction("", "srem", b, x, _where(b, usable, y, b.constant(y.dtype, 1)))
        differs = _and(b, _compare("lt", b, _xor(b, rest, y), zero), _compare("ne", b, rest, zero))
        return _where(b, differs, _add(b, rest, y), rest)

    near = _where(b, _compare("ge", b, x, y), _subtract(b, x, y), _from_start(b, x, y))
    inside = _and(b, _compare("ge", b, near, zero), _compare("lt", b, near, y))
    return _mostly(b, inside, near, divided)


def _remainder(b: Builder, x: Vector, y: Vector) -> Vector:
    return (_float_remainder if x.dtype.kind == "f" else _integer_remainder)(b, x, y)


def _clip(b: Builder, x: Vector, low: Vector, high: Vector) -> Vector:
    return _extreme("lt", b, _extreme("gt", b, x, low), high)


_OPERATIONS: dict[str, tuple[str, Operation]] = {
    "cast": ("biufc", _same),
    "where": ("biufc", _choose),
    "positive": ("iufc", _same),
    "negative": ("iufc", _negative),
    "conjugate": ("iufc", _conjugate),
    "absolute": ("biuf", _absolute),
    "fabs": ("f", _absolute),
    "add": ("iufc", _add),
    "subtract": ("iufc", _subtract),
    "multiply": ("biufc", _product),
    "square": ("iufc", lambda b, x: _product(b, x, x)),
    "divide": ("f", _divide),
    "remainder": ("if", _remainder),
    "clip": ("iu", _clip),
    "reciprocal": ("f", lambda b, x: _divide(b, b.constant(x.dtype, 1), x)),
    "maximum": ("biuf", partial(_extreme, "gt")),
    "minimum": ("biuf", partial(_extreme, "lt")),
    "equal": ("biufc", partial(_compare, "eq")),
    "not_equal": ("biufc", partial(_compare, "ne")),
    "less": ("biuf", partial(_compare, "lt")),
    "less_equal": ("biuf", partial(_compare, "le")),
    "greater": ("biuf", partial(_compare, "gt")),
    "greater_equal": ("biuf", partial(_compare, "ge")),
    "isnan": ("fc", lambda b, x: _compare("ne", b, x, x)),
    "isinf": ("f", partial(_against_infinity, "eq")),
    "isfinite": ("f", partial(_against_infinity, "lt")),
    "left_shift": ("iu", partial(_shift, "shl")),
    "right_shift": ("iu", partial(_shift, "lshr")),
    "invert": ("biu", _invert),
    "logical_not": ("biufc", partial(_logical, _invert)),
}
for _name, _operation in {"and": _and, "or": _or, "xor": _xor}.items():
    _OPERATIONS[f"bitwise_{_name}"] = "biu", _operation
    _OPERATIONS[f"logical_{_name}"] = "biufc", partial(_logical, _operation)
for _name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign"):
    _OPERATIONS[_name] = "f", partial(_intrinsic, _name)


@cache
def operation_of(kernel: Kernel) -> Operation | None:
    """None if the kernel takes NumPy's own loop."""
    name, function, takes = kernel.name, kernel.function, kernel.takes
    if function is take:
        return partial(_take, kernel.gives)
    if function is place:
        return _place
    kinds, operation = _OPERATIONS.get(name, ("", _same))
    if not takes or (isinstance(function, np.ufunc) and function is not getattr(np, name, None)):
        return None
    operands: Any = takes[1:] if name == "where" else takes
    if operands[0].kind not in kinds or any([each != operands[0] for each in operands]):
        return None
    if name in ("maximum", "minimum") and takes[0].kind == "f" and not _second_zero_wins():
        return None
    if name in ("multiply", "square") and takes[0].kind == "c" and not _fuses(takes[0]):
        return None
    return operation


def cast(b: Builder, x: Vector, dtype: DType) -> Vector:
    """`x` as `dtype`."""
    source, target = x.dtype.kind, dtype.kind
    if x.dtype == dtype:
        return x
    if target == "b":
        zero = b.constant(real_of(x.dtype), 0).name
        return _compare("ne", b, x, Vector(x.dtype, zero, x.imag and zero))
    if target == "c":
        names = [cast(b, part, real_of(dtype)).name for part in x.parts]
        return Vector(dtype, names[0], names[1] if x.imag else b.constant(real_of(dtype), 0).name)
    if source == "c":
        return cast(b, x.parts[0], dtype)
    wider = dtype.itemsize > x.dtype.itemsize or source == "b"
    if source == target == "f":
        name = "fpext" if wider else "fptrunc"
    elif source == "f" and dtype == np.int64:
        return _whole_part(b, x)
    elif source == "f":
        name, x = "fptosi" if target == "i" else "fptoui", _in_range(b, x, dtype)
    elif target == "f":
        name = "sitofp" if source == "i" else "uitofp"
    elif wider:
        name = "sext" if source == "i" else "zext"
    else:
        name = "trunc" if dtype.itemsize < x.dtype.itemsize else "bitcast"
    return Vector(dtype, b.let(f"{name} {b.typed(x)} to {b.type(dtype)}"))


def _whole_part(b: Builder, x: Vector) -> Vector:
    """`x` as int64. Most processors have vectors only for 32 bits, which an index fits."""
    narrow, wide = np.dtype(np.int32), np.dtype(np.int64)
    fits = _compare("lt", b, _absolute(b, x), b.constant(x.dtype, 2**31))
    small = _where(b, fits, x, b.constant(x.dtype, 0))  # The others would raise a flag.
    quick = Vector(narrow, b.let(f"fptosi {b.typed(small)} to {b.type(narrow)}"))

    def slow() -> Vector:
        return Vector(wide, b.let(f"fptosi {b.typed(_in_range(b, x, wide))} to {b.type(wide)}"))

    return _mostly(b, fits, cast(b, quick, wide), slow)


def _mostly(b: Builder, holds: Vector, quick: Vector, slow: Callable[[], Vector]) -> Vector:
    """`quick` if a condition `holds` in all lanes. Only otherwise does the code of `slow` run."""
    before = b.block
    with b.only_if(b.let(f"xor i1 {_all(b, holds)}, true")):
        other, after = slow(), b.block
    choices = f"[{quick.name}, %{before}], [{other.name}, %{after}]"
    return Vector(quick.dtype, b.let(f"phi {b.type(quick.dtype)} {choices}"))


def _in_range(b: Builder, x: Vector, dtype: DType) -> Vector:
    """`x` with zero for what `dtype` cannot hold. C leaves those undefined, so they raise DOUBT."""
    limits = np.iinfo(dtype)
    above = _compare("ge", b, x, b.constant(x.dtype, limits.min))
    fits = _and(b, above, _compare("lt", b, x, b.constant(x.dtype, limits.max + 1)))
    _doubt_unless(b, fits)
    return _where(b, fits, x, b.constant(x.dtype, 0))


def _all(b: Builder, mask: Vector) -> str:
    lanes = b.let(f"bitcast {b.typed(mask)} to i{b.width}")
    return b.let(f"icmp eq i{b.width} {lanes}, -1")


def _doubt_unless(b: Builder, sure: Vector) -> None:
    raise_flags(b, b.let(f"select i1 {_all(b, sure)}, i32 0, i32 {DOUBT}"))


def raise_flags(b: Builder, flags: str) -> str:
    """Add `flags` to those that the tile has raised, and return them all."""
    both = b.let(f"or i32 {b.let('load i32, ptr %flags')}, {flags}")
    b.do(f"store i32 {both}, ptr %flags")
    return both

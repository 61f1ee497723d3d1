"""Sum floats in NumPy's order, but with vectors, which is much faster than its own loop.

NumPy halves a row until the pieces have at most 128 elements. In each it keeps eight running sums,
adds those in pairs, and then adds the elements that are left over.
"""

import ctypes
from functools import cache

import numpy as np

from distarray.backends.folds import SEGMENT, WINDOW
from distarray.backends.insides import data_address
from distarray.backends.llvm import machine
from distarray.backends.llvm.builder import DType, stored_type

_TEXT = """
define {T} @sum_{T}(ptr %first, i64 %count) nounwind {{
entry:
  %long = icmp sgt i64 %count, 128
  br i1 %long, label %halves, label %piece
halves:
  %middle = lshr i64 %count, 1
  %half = and i64 %middle, -8
  %second = getelementptr {T}, ptr %first, i64 %half
  %other = sub i64 %count, %half
  %low = call {T} @sum_{T}(ptr %first, i64 %half)
  %high = call {T} @sum_{T}(ptr %second, i64 %other)
  %both = fadd {T} %low, %high
  ret {T} %both
piece:
  %whole = and i64 %count, -8
  %short = icmp eq i64 %whole, 0
  br i1 %short, label %rest, label %lanes
lanes:
  %i = phi i64 [0, %piece], [%i.next, %lanes]
  %sums = phi <8 x {T}> [splat ({T} -0.0), %piece], [%eight, %lanes]
  %place = getelementptr {T}, ptr %first, i64 %i
  %terms = load <8 x {T}>, ptr %place, align 1
  %eight = fadd <8 x {T}> %sums, %terms
  %i.next = add i64 %i, 8
  %more = icmp slt i64 %i.next, %whole
  br i1 %more, label %lanes, label %pairs
pairs:
  %even = shufflevector <8 x {T}> %eight, <8 x {T}> poison, <4 x i32> <i32 0, i32 2, i32 4, i32 6>
  %odd = shufflevector <8 x {T}> %eight, <8 x {T}> poison, <4 x i32> <i32 1, i32 3, i32 5, i32 7>
  %four = fadd <4 x {T}> %even, %odd
  %a = extractelement <4 x {T}> %four, i32 0
  %b = extractelement <4 x {T}> %four, i32 1
  %c = extractelement <4 x {T}> %four, i32 2
  %d = extractelement <4 x {T}> %four, i32 3
  %ab = fadd {T} %a, %b
  %cd = fadd {T} %c, %d
  %one = fadd {T} %ab, %cd
  br label %rest
rest:
  %j = phi i64 [0, %piece], [%whole, %pairs], [%j.next, %single]
  %total = phi {T} [-0.0, %piece], [%one, %pairs], [%total.next, %single]
  %left = icmp slt i64 %j, %count
  br i1 %left, label %single, label %done
single:
  %last = getelementptr {T}, ptr %first, i64 %j
  %term = load {T}, ptr %last, align 1
  %total.next = fadd {T} %total, %term
  %j.next = add i64 %j, 1
  br label %rest
done:
  ret {T} %total
}}
"""


@cache
def pairwise_sum(dtype: DType) -> int | None:
    """The address of ``sum(first, count)``. None if NumPy turns out to add in another order."""
    kind = stored_type(dtype)
    address = machine.address_of(f"sum_{kind}", _TEXT.format(T=kind))
    scalar = ctypes.c_float if dtype == np.float32 else ctypes.c_double
    function = ctypes.CFUNCTYPE(scalar, ctypes.c_size_t, ctypes.c_int64)(address)
    terms = np.resize(np.sin(np.arange(1009.0)) * 1e3, WINDOW).astype(dtype)
    lengths = [*range(1, 300, 3), *range(300, WINDOW, 4999), SEGMENT, WINDOW]
    same = all([function(data_address(terms), n) == terms[:n].sum() for n in lengths])
    return address if same else None

"""Read from the bytecode what becomes of the value that an instruction is computing.

A value that goes straight from one operation into the next has no name, so no other code can look
at it. Whatever is not understood here counts as keeping the value, which is always safe.
"""

import dis
from bisect import bisect_right
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_LOADS = (
    *("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CONST", "LOAD_SMALL_INT"),
    "PUSH_NULL",
)
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT")
_CALLS = ("CALL", "CALL_KW")
_STORES = ("STORE_SUBSCR", "STORE_SLICE")
_BUILDERS = ("BINARY_SUBSCR", "BINARY_SLICE", "BUILD_SLICE", "BUILD_TUPLE")
_PREFIXES = ("EXTENDED_ARG", "KW_NAMES", "PRECALL")


class Call(NamedTuple):
    """A call, as far as the bytecode tells."""

    names: tuple[str, ...]
    """The callee as a global and its attributes. The first is empty if it is no global."""
    arguments: int
    keywords: bool


class Use(NamedTuple):
    """The instruction that takes a value off the stack, and what runs until then."""

    place: int
    """That instruction's `place_of`."""
    operand: int | None
    """If it is an arithmetic operator, which of its operands the value is."""
    maker: Call | None
    """The call that computes the value, unless an operator does."""
    between: tuple[Call, ...]
    taker: Call | None
    """The call that takes it, unless an operator or an assignment to a slice does."""
    method: bool
    """Whether the `taker` is a method of the value itself."""


class _Instruction(NamedTuple):
    """An instruction, with the prefixes that belong to it."""

    start: int
    name: str
    argument: Any
    pops: int
    pushes: int
    straight: bool
    """Whether it is one that is understood, and is reached only from the one before."""
    keywords: bool


@lru_cache(256)
def _instructions(code: CodeType) -> list[_Instruction]:
    found: list[_Instruction] = []
    group: list[dis.Instruction] = []
    for each in dis.get_instructions(code):
        group.append(each)
        if (name := each.opname) in _PREFIXES:
            continue
        known = name.startswith(_LOADS) or name in (
            *(*_ATTRIBUTES, *_OPERATORS, *_CALLS, *_STORES, *_BUILDERS),
        )
        effect = sum([dis.stack_effect(part.opcode, part.arg) for part in group]) if known else 0
        pops = 0 if name.startswith(_LOADS) else 1 if name in _ATTRIBUTES else 1 - effect
        pops -= name in _STORES
        straight = known and not any([part.is_jump_target for part in group])
        keywords = name == "CALL_KW" or any([part.opname == "KW_NAMES" for part in group])
        start, group = group[0].offset, []
        found.append(
            _Instruction(start, name, each.argval, pops, pops + effect, straight, keywords)
        )
    return found


@lru_cache(1024)
def place_of(code: CodeType, offset: int) -> int:
    """Which instruction a frame whose ``f_lasti`` is `offset` is running."""
    return bisect_right(_instructions(code), offset, key=lambda each: each.start) - 1


def _call(instructions: list[_Instruction], place: int) -> Call:
    call = instructions[place]
    needed = call.pops - 2
    names: list[str] = []
    while needed > 0 and instructions[place - 1].straight:
        place -= 1
        needed += instructions[place].pops - instructions[place].pushes
    for each in reversed(instructions[:place]) if needed == 0 else ():
        if each.name == "LOAD_GLOBAL":
            return Call((each.argument, *names), call.argument, call.keywords)
        if each.name in _ATTRIBUTES and each.straight:
            names.insert(0, each.argument)
        elif each.name != "PUSH_NULL":
            break
    return Call(("", *names), call.argument, call.keywords)


def _is_slicing(instruction: _Instruction) -> bool:
    """Whether it shows a key to be an array's, as a list's or a dict's item would be kept."""
    value = instruction.argument if instruction.name == "LOAD_CONST" else None
    parts = value if isinstance(value, tuple) else (value,)
    literal = any([part is ... or isinstance(part, slice) for part in parts])
    return literal or instruction.name in ("BUILD_SLICE", "STORE_SLICE")


@lru_cache(1024)
def next_use(code: CodeType, offset: int) -> Use | None:
    """What takes the result of the operator or call at `offset`; None if it may be kept."""
    instructions, start = _instructions(code), place_of(code, offset)
    if instructions[start].name not in (*_OPERATORS, *_CALLS):
        return None
    maker = _call(instructions, start) if instructions[start].name in _CALLS else None
    above, method, sliced = 0, False, False
    between: list[Call] = []
    for place in range(start + 1, len(instructions)):
        each = instructions[place]
        call = _call(instructions, place) if each.name in _CALLS else None
        sliced = _is_slicing(each) or (sliced and each.name != "BINARY_SUBSCR")
        if not each.straight:
            break
        if each.pops <= above:
            between += [call] if call else []
            above += each.pushes - each.pops
        elif each.name in _ATTRIBUTES and each.pushes == 2 and not method:
            above, method = 1, True
        elif call or each.name in _OPERATORS:
            operand = 1 - above if each.name == "BINARY_OP" else None
            return Use(place, operand, maker, tuple(between), call, method)
        elif each.name in _STORES and sliced and each.pops == above + 1:
            return Use(place, None, maker, tuple(between), None, False)
        else:
            break
    return None

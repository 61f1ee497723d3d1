"""Compile the user's code so that a large result of small arrays can be distributed.

Small arrays are NumPy's own, whose operators tell nobody. So where the source suggests that a
result may outgrow its operands, ``a - b`` becomes ``sub(*pair(a, b))``: `growth` sees the operands
first, and the operation still runs in the user's frame. All other code is left as it is.
"""

import ast
import builtins
import copy
import linecache
from types import CodeType
from typing import Any

import numpy as np

from distarray.arrays.small import in_step
from distarray.runner.arrays import growth
from distarray.runner.arrays.stretching import Calls, Stretching, is_line, last_name

HOOKS = "__distarray__"
"""The built-in name under which rewritten code finds `growth`."""

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.BitAnd: "and_", ast.BitOr: "or_"},
    **{ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift", ast.Lt: "lt", ast.Gt: "gt"},
    **{ast.LtE: "le", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_ELEMENTWISE = {name for name, f in vars(np).items() if isinstance(f, np.ufunc) and f.nin == 2}
_ELEMENTWISE |= {"where"}
_GROWING = {"outer", "kron", "tile", "repeat", "dot", "matmul"}
_MOMENTS = {"now", "utcnow", "today"}

_calls: Calls = {}
_sources: dict[CodeType, tuple[str, CodeType]] = {}
"""For each rewritten function, the source and the code of its module."""


def _hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(args), [])


def _unpacked(call: ast.Call) -> ast.expr:
    return ast.Starred(call, ast.Load())


def _is_dotted_name(node: ast.expr) -> bool:
    """Whether `node` can be evaluated twice."""
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Attribute) and _is_dotted_name(node.value)
    )


class Rewriter(ast.NodeTransformer):
    """Rewrites modules. It remembers their global names, as the cells of a notebook need."""

    def __init__(self) -> None:
        setattr(builtins, HOOKS, growth)
        self._globals: set[str] = set()

    def visit_Module(self, node: ast.Module) -> Any:
        self._guess = Stretching(node, self._globals, _calls)
        for name, keys in self._guess.outgoing.items() if in_step() else ():
            _calls.setdefault(name, set()).update(keys)
        self._scope: ast.AST = node
        return ast.fix_missing_locations(self.generic_visit(node))

    def visit_FunctionDef(self, node: Any) -> Any:
        outer, self._scope = self._scope, node
        node.body = [self.visit(statement) for statement in node.body]
        self._scope = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> Any:
        return node

    def _may_grow(self, *operands: ast.expr) -> bool:
        variables = [each for each in operands if not isinstance(each, ast.Constant)]
        return len(variables) > 1 and any(
            [self._guess.stretches(x, self._scope) for x in variables]
        )

    def _operator(self, node: ast.expr, kind: ast.AST, left: ast.expr, right: ast.expr) -> Any:
        if isinstance(kind, ast.MatMult) and not (is_line(left) and is_line(right)):
            operator, check = "matmul", "factors"
        elif type(kind) in _OPERATORS and self._may_grow(left, right):
            operator, check = _OPERATORS[type(kind)], "pair"
        else:
            return self.generic_visit(node)
        operands = _hook(check, self.visit(left), self.visit(right))
        return ast.copy_location(_hook(operator, _unpacked(operands)), node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self._operator(node, node.op, node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return self.generic_visit(node)
        return self._operator(node, node.ops[0], node.left, node.comparators[0])

    def visit_Call(self, node: ast.Call) -> Any:
        name = last_name(node.func)
        grows = name in _GROWING or (name in _ELEMENTWISE and self._may_grow(*node.args))
        grows = grows and not (name == "dot" and all(map(is_line, node.args)))
        self.generic_visit(node)
        if name in _MOMENTS and isinstance(node.func, ast.Attribute):
            return ast.copy_location(_hook("moment", node), node)
        if not _is_dotted_name(node.func) or any([k.arg in ("out", None) for k in node.keywords]):
            return node
        function = copy.deepcopy(node.func)
        if name in growth.JOINS and (name != "concatenate" or len(node.args) < 3):
            return ast.copy_location(_hook("joined", function, node), node)
        if grows and len(node.args) > 1:
            node.args = [_unpacked(_hook("arguments", function, *node.args))]
        return node


def nested(code: CodeType) -> list[CodeType]:
    """`code`, and that of all functions inside it."""
    inner = [nested(each) for each in code.co_consts if isinstance(each, CodeType)]
    return [code, *[each for codes in inner for each in codes]]


def compile_own(source: str, filename: str) -> CodeType:
    """The code of a module of the user's."""
    try:
        tree = Rewriter().visit(compile(source, filename, "exec", ast.PyCF_ONLY_AST, True))
        code: CodeType = compile(tree, filename, "exec", dont_inherit=True)
    except RecursionError:  # A generated formula, of thousands of terms.
        return compile(source, filename, "exec", dont_inherit=True)
    _sources.update({each: (source, code) for each in nested(code) if HOOKS in each.co_names})
    return code


def as_written(code: CodeType) -> CodeType:
    """The code that Python would have made of the function whose code is `code`."""
    rewritten = [each for each in nested(code) if HOOKS in each.co_names]
    if not rewritten:
        return code
    if rewritten[0] in _sources:
        source, module = _sources[rewritten[0]]
        namesakes = [each for each in nested(module) if _place(each) == _place(code)]
    else:  # A notebook's cell, which IPython has compiled.
        source, namesakes = "".join(linecache.getlines(code.co_filename)), [code]
    plain = nested(compile(source, code.co_filename, "exec", dont_inherit=True))
    return [each for each in plain if _place(each) == _place(code)][namesakes.index(code)]


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno

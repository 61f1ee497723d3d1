"""Guess from the source which expressions may have an axis of length 1.

Only such an operand can make the result of an elementwise operation larger than its operands. The
guess decides where a size is checked, so a wrong one costs time or memory, and never the answer.
"""

import ast
from collections.abc import Collection
from typing import Any

_STRETCHING = {"T", "mT", "ogrid", "reshape", "transpose", "swapaxes", "moveaxis", "expand_dims"}
_STRETCHING |= {"atleast_2d", "atleast_3d", "ix_", "c_", "vstack"}
_KEYWORDS = {"keepdims", "sparse", "ndmin"}
_REDUCING = {"sum", "mean", "min", "max", "std", "var", "any", "all", "prod", "norm", "dot", "len"}
_REDUCING |= {"float", "int", "range", "ravel", "flatten", "squeeze", "item", "argmin", "argmax"}

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Scope = _Function | ast.Module


def last_name(node: ast.expr) -> str:
    """``c`` of ``a.b.c``."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _adds_axis(key: ast.expr) -> bool:
    match key:
        case ast.Tuple(parts):
            return any(map(_adds_axis, parts))
        case ast.Slice(lower, ast.Constant(int(upper)), None):
            return upper - 1 == (getattr(lower, "value", None) if lower else 0)
        case ast.Constant(None) | ast.List([_]):
            return True
    return last_name(key) == "newaxis"


def is_line(node: ast.expr) -> bool:
    """Whether `node` looks like a part of a row or a column, as ``a[i, :j]`` does."""
    match node:
        case ast.Subscript(_, ast.Tuple([first, second]) as key) if not _adds_axis(key):
            return isinstance(first, ast.Slice) != isinstance(second, ast.Slice)
    return False


def _has_one(shape: ast.expr) -> bool:
    parts = shape.elts if isinstance(shape, (ast.Tuple, ast.List)) else []
    return any([isinstance(part, ast.Constant) and part.value == 1 for part in parts])


def scopes_of(module: ast.Module) -> dict[_Scope, list[ast.AST]]:
    """The module and each function, with its nodes that lie in no function of their own."""
    scopes: dict[_Scope, list[ast.AST]] = {}
    waiting: list[_Scope] = [module]
    for scope in waiting:
        nodes = scopes[scope] = list(ast.iter_child_nodes(scope))
        for node in nodes:
            if isinstance(node, _Function):
                waiting.append(node)
            elif not isinstance(node, (ast.Name, ast.Constant)):
                nodes += ast.iter_child_nodes(node)
    return scopes


class Stretching:
    """Follows such values through the assignments, attributes, calls and returns of one module."""

    def __init__(self, scopes: dict[_Scope, list[ast.AST]], known: set[str]) -> None:
        module, *functions = scopes
        self._names: dict[ast.AST, set[str]] = {scope: set() for scope in scopes}
        self._names[module] = self._globals = known
        self._members: set[str] = set()
        """Attributes that hold such a value, and functions that return one."""
        self._functions = {scope.name: scope for scope in scopes if isinstance(scope, _Function)}
        kinds = (ast.Assign, ast.AnnAssign, ast.Return, ast.Call)
        nodes = {s: [node for node in scopes[s] if isinstance(node, kinds)] for s in scopes}
        self._locals: dict[ast.AST, set[str]] = {s: _assigned(scopes[s]) for s in functions}
        before = -1
        while before < (before := len(self._members) + sum(map(len, self._names.values()))):
            for scope in scopes:
                for node in nodes[scope]:
                    self._follow(node, scope)

    def _follow(self, node: ast.AST, scope: _Scope) -> None:
        match node:
            case ast.Assign(targets, value) if self.stretches(value, scope):
                self._mark(targets, scope)
            case ast.AnnAssign(target, _, value) if value and self.stretches(value, scope):
                self._mark([target], scope)
            case ast.Return(value) if value and self.stretches(value, scope):
                self._members.add(getattr(scope, "name", ""))
            case ast.Call(function, args, keywords) if last_name(function) in self._functions:
                given = [*enumerate(args), *[(each.arg, each.value) for each in keywords]]
                found = {key for key, value in given if self.stretches(value, scope)}
                self._pass(found, self._functions[last_name(function)])

    def _pass(self, keys: Collection[Any], callee: _Function) -> None:
        """`callee` gets such values as its arguments `keys`, which are positions or names."""
        names = [each.arg for each in (*callee.args.posonlyargs, *callee.args.args)]
        positions = enumerate(names[names[:1] == ["self"] :])
        self._names[callee] |= {name for k, name in positions if k in keys}
        self._names[callee] |= {key for key in keys if isinstance(key, str)}

    def _mark(self, targets: list[ast.expr], scope: _Scope) -> None:
        for target in targets:
            if isinstance(target, ast.Name):
                self._names[scope].add(target.id)
            elif isinstance(target, ast.Attribute):
                self._members.add(target.attr)
            elif isinstance(target, (ast.Tuple, ast.List)):
                self._mark(target.elts, scope)

    def stretches(self, node: ast.expr, scope: ast.AST) -> bool:
        """Whether `node`, which is in `scope`, may have an axis of length 1."""
        match node:
            case ast.Name(name):
                is_global = name not in self._locals.get(scope, ())
                return name in self._names[scope] or (is_global and name in self._globals)
            case ast.Attribute(_, name):
                return name in _STRETCHING or name in self._members
            case ast.Subscript(value, key):
                return _adds_axis(key) or last_name(value) in ("ogrid", "c_")
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
                return self.stretches(left, scope) or self.stretches(right, scope)
            case ast.UnaryOp(_, operand):
                return self.stretches(operand, scope)
            case ast.Tuple(parts):
                return any([self.stretches(part, scope) for part in parts])
            case ast.Call():
                return self._call_stretches(node, scope)
        return False

    def _call_stretches(self, call: ast.Call, scope: ast.AST) -> bool:
        name, given = last_name(call.func), [*call.args, *[each.value for each in call.keywords]]
        if name in _STRETCHING or name in self._members or any(map(_has_one, given)):
            return True
        if name in ("rand", "randn") and _has_one(ast.Tuple(call.args)):
            return True
        if any([keyword.arg in _KEYWORDS for keyword in call.keywords]):
            return True
        if name in _REDUCING or name in self._functions:
            return False
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        return any([self.stretches(each, scope) for each in (*owner, *call.args)])


def _assigned(nodes: list[ast.AST]) -> set[str]:
    """The own variables of the function that has these `nodes`."""
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}

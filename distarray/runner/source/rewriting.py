"""Compile the user's code so that the runner sees the calls that make or take large arrays.

=========================  ==============================================  ======================
Written                    Compiled as                                     So that
=========================  ==============================================  ======================
``np.zeros(n)``            ``substitutes[np.zeros](n)``                    it may be spread
``f(x)``                   ``call(*prepared(f, x))``                       a library gets ndarrays
``f(x, k=y)``              ``keyed(f, x, k=y)()``                          the same
``node.own_method(x)``     ``direct(node.own_method)(x)``                  the same, if it is not
``a[:, None] - b``         ``call(*pair(sub, a[:, None], b))``             it may be spread
``type(x)``                ``class_of(x)``                                 it is ``ndarray``
``return y``               ``return returned(y)``                          a library gets ndarrays
=========================  ==============================================  ======================

Each expression is evaluated once, in Python's order. Which calls are left alone is a guess from the
names in the module. A wrong one gives a library a handle, which it converts, or only costs time.
Where a hook only looks for handles, the code as written stays too, and runs while there are none.
"""

import ast
import builtins
from types import CodeType
from typing import Any

import numpy as np

from distarray.runner.source import hooks
from distarray.runner.source.hooks import HOOKS
from distarray.runner.source.imports import imported_names, redirect
from distarray.runner.source.stretching import Stretching, is_line, last_name, scopes_of

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.BitAnd: "and_", ast.BitOr: "or_"},
    **{ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift", ast.Lt: "lt", ast.Gt: "gt"},
    **{ast.LtE: "le", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_ELEMENTWISE = {name for name, f in vars(np).items() if isinstance(f, np.ufunc) and f.nin == 2}
_ELEMENTWISE |= {"where"}
_BUILTINS = set(vars(builtins)) - {"memoryview", "bytearray", "map", "filter"}
_SCALAR_MODULES = ("math", "cmath", "time", "heapq", "bisect", "collections")
_KEEPING_ITEMS = ("xarray", "pandas", "dask", "astropy", "anndata", "pyvista", "torch")
"""The objects of these libraries may keep an array that is assigned to an item, unconverted."""
_BUFFERS = ("mmap", "multiprocessing")
"""Their items take only what has a buffer, which a handle lacks before Python 3.12."""
_TAKING_BUFFERS = ("writelines", "executemany")
"""These methods go through their last argument, and need a buffer of each array in it."""
_PLAIN_METHODS = {name for kind in (list, dict, set, str) for name in vars(kind)}
_PLAIN_METHODS -= {"update", "extend"}
_PLAIN_METHODS -= {"join", "encode", "split", "sort", "center", "find", "partition", "translate"}
_PLAIN_METHODS |= {"reshape", "astype", "sum", "mean", "max", "min", "appendleft"}
_DRAWS = (
    "beta binomial chisquare choice exponential gamma geometric gumbel integers laplace logistic "
    "lognormal multivariate_normal normal pareto permutation poisson rand randint randn random "
    "random_sample rayleigh standard_cauchy standard_exponential standard_gamma standard_normal "
    "standard_t triangular uniform vonmises wald weibull zipf"
)
_MAY_BE_LARGE = {*_DRAWS.split(), "outer"}
"""Methods whose results may be large, whatever their arguments."""
_INERT = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.keyword),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.cmpop),
)
_MAKING = {getattr(function, "__name__", "") for function in hooks.substitutes}


def _hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())


def _call_chosen(by: str, *args: ast.expr) -> ast.Call:
    choice = ast.Call(_hook(by), list(args), [])
    return ast.Call(_hook("call"), [ast.Starred(choice, ast.Load())], [])


def _hooked(call: ast.Call, by: str) -> ast.Call:
    if by == "direct":
        callee = ast.copy_location(ast.Call(_hook(by), [call.func], []), call.func)
        return ast.copy_location(ast.Call(callee, call.args, call.keywords), call)
    if call.keywords:
        chosen = ast.Call(_hook("keyed"), [call.func, *call.args], call.keywords)
        return ast.copy_location(ast.Call(ast.copy_location(chosen, call), [], []), call)
    return ast.copy_location(_call_chosen(by, call.func, *call.args), call)


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node, (ast.Constant, ast.JoinedStr, ast.Lambda))


def _only_called(nodes: list[ast.AST]) -> set[str]:
    """The names that a module's `nodes` call and never pass on, which are no callbacks."""
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    mentions = [node for node in nodes if isinstance(node, (ast.Name, ast.Attribute))]
    return set(map(last_name, callees)) - {last_name(x) for x in mentions if x not in callees}


class Rewriter(ast.NodeTransformer):
    """Rewrites modules. It remembers their global names, as the cells of a notebook need."""

    def __init__(self) -> None:
        setattr(builtins, HOOKS, hooks)  # For a script that clears its globals.
        self._stretching: set[str] = set()
        self._imported: dict[str, str] = {}
        self._defined: set[str] = set()
        self._decorated: set[str] = set()
        self._assigned: set[str] = set()

    def visit_Module(self, node: ast.Module) -> Any:
        scopes = scopes_of(node)
        nodes = [each for own in scopes.values() for each in own]
        self._guess = Stretching(scopes, self._stretching)
        self._imported |= imported_names(nodes)
        for each in nodes:
            if isinstance(each, (ast.FunctionDef, ast.AsyncFunctionDef)):
                decorators = set(map(last_name, each.decorator_list))
                is_plain = decorators <= {"staticmethod", "classmethod"}
                (self._defined if is_plain else self._decorated).add(each.name)
            elif isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                self._assigned.add(each.id)
            elif isinstance(each, ast.arg):
                self._assigned.add(each.arg)
        self._assigned |= self._decorated
        self._only_called = _only_called(nodes)
        packages = {name.partition(".")[0] for name in self._imported.values()}
        self._knows_handles = "distarray" in packages
        self._has_containers = not packages.isdisjoint(_KEEPING_ITEMS + _BUFFERS)
        self._has_containers |= any([getattr(x, "id", None) == "memoryview" for x in nodes])
        self._scope: ast.AST = node
        self.generic_visit(node)
        # A global name, unlike a built-in one, goes along when a function is pickled by value.
        start = 0
        while start < len(node.body) and _stays_first(node.body[start], start):
            start += 1
        if start < len(node.body):
            importing = ast.Import([ast.alias(hooks.__name__, HOOKS)])
            node.body.insert(start, ast.copy_location(importing, node.body[start]))
        return ast.fix_missing_locations(node)

    def visit_FunctionDef(self, node: Any) -> Any:
        """Annotations may be kept as text, so all but the body is left as it is."""
        outer, self._scope = self._scope, node
        body = ast.Module(node.body, [])
        node.body, self._scope = self.generic_visit(body).body, outer  # type: ignore[attr-defined]
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def _is_inert(self, node: ast.AST) -> bool:
        """Whether evaluating `node`, which has been rewritten, makes no handle out of nothing."""
        if isinstance(node, ast.Call):
            dotted = self._dotted(node.func)
            is_foreign = dotted or (isinstance(node.func, ast.Name) and node.func.id in _BUILTINS)
            if not (is_foreign and self._takes_handles(node.func, dotted)):
                return False
        elif not isinstance(node, _INERT) or self._runs_own_code(node):
            return False
        return all(map(self._is_inert, ast.iter_child_nodes(node)))

    def _runs_own_code(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute):
            return node.attr in self._decorated or last_name(node.value) == HOOKS
        return isinstance(node, ast.Subscript) and "__getitem__" in self._defined

    def _if_needed(self, hooked: ast.expr, plain: ast.expr, parts: list[Any]) -> ast.expr:
        """`hooked`; but `plain` for as long as there can be no handle among its `parts`."""
        ast.copy_location(hooked, plain)
        if not all(map(self._is_inert, parts)):
            return hooked
        return ast.copy_location(ast.IfExp(_hook("roots"), hooked, plain), plain)

    def _through(self, hook: str, value: ast.expr) -> ast.expr:
        if _is_literal(value):
            return value
        return self._if_needed(ast.Call(_hook(hook), [value], []), value, [value])

    def visit_Return(self, node: ast.Return) -> Any:
        self.generic_visit(node)
        name = getattr(self._scope, "name", None)
        if node.value and name == "__array__":
            node.value = self._through("converted", node.value)
        elif node.value and name not in self._only_called:
            node.value = self._through("returned", node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        self.generic_visit(node)
        node.body = self._through("returned", node.body)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_MatchValue(self, node: ast.AST) -> Any:
        return node

    visit_MatchMapping = visit_MatchClass = visit_Name = visit_Constant = visit_MatchValue

    def visit_Import(self, node: Any) -> Any:
        return [ast.copy_location(each, node) for each in redirect(node, _hook("refuse"))]

    visit_ImportFrom = visit_Import

    def _may_grow(self, *operands: ast.expr) -> bool:
        variables = [each for each in operands if not isinstance(each, ast.Constant)]
        return len(variables) > 1 and any(
            [self._guess.stretches(x, self._scope) for x in variables]
        )

    def _operator(self, node: ast.expr, kind: ast.AST, left: ast.expr, right: ast.expr) -> Any:
        if isinstance(kind, ast.MatMult) and not (is_line(left) and is_line(right)):
            operator, by = "matmul", "factors"
        elif type(kind) in _OPERATORS and self._may_grow(left, right):
            operator, by = _OPERATORS[type(kind)], "pair"
        else:
            return self.generic_visit(node)
        operands = self.visit(left), self.visit(right)
        return ast.copy_location(_call_chosen(by, _hook(operator), *operands), node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self._operator(node, node.op, node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return self.generic_visit(node)
        return self._operator(node, node.ops[0], node.left, node.comparators[0])

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if last_name(node.value) == "mgrid":
            node.value = ast.Call(_hook("substitute"), [node.value], [])
        elif isinstance(node.ctx, ast.Store) and self._has_containers:
            node.value = self._through("receiver", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if node.attr == "__name__" and self._asks_type(node.value):
            self.generic_visit(node.value)  # This is how a script tells which arrays are large.
            return node
        self.generic_visit(node)
        if node.attr in ("data", "__array_interface__") and last_name(node.value) != "self":
            node.value = self._through("with_memory", node.value)
        elif node.attr == "base" and isinstance(node.ctx, ast.Load):
            return self._through("as_held", node)
        return node

    def _asks_type(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(ast.Name("type"), [argument], []):
                is_shadowed = "type" in {*self._assigned, *self._defined, *self._imported}
                return not (is_shadowed or self._knows_handles or isinstance(argument, ast.Starred))
        return False

    def _dotted(self, node: ast.expr) -> list[str]:
        """The full name of what `node` refers to, if that has been imported; else nothing."""
        if isinstance(node, ast.Attribute):
            return (owner := self._dotted(node.value)) and [*owner, node.attr]
        if not isinstance(node, ast.Name) or node.id in self._assigned or node.id in self._defined:
            return []
        if node.id in self._imported:
            return self._imported[node.id].split(".")
        from_numpy = self._imported.get("*") == "numpy" and node.id in np.__all__
        return ["numpy", node.id] if from_numpy else []

    def _takes_handles(self, callee: ast.expr, dotted: list[str]) -> bool:
        if dotted:
            return dotted[0] in _SCALAR_MODULES or _dispatches(_numpys(dotted))
        if isinstance(callee, ast.Name):
            is_known = callee.id in self._defined or callee.id in _BUILTINS
            return is_known and callee.id not in self._assigned
        if isinstance(callee, ast.Attribute):
            is_own = last_name(callee.value) == "self" and callee.attr in self._defined
            return is_own or callee.attr in _PLAIN_METHODS
        return False

    def visit_Call(self, node: ast.Call) -> Any:
        dotted = self._dotted(node.func)
        name = dotted[-1] if dotted else last_name(node.func)
        grows = name in _ELEMENTWISE and not node.keywords and self._may_grow(*node.args)
        of_lines = name == "dot" and all(map(is_line, node.args))
        self.generic_visit(node)
        if name in _TAKING_BUFFERS and node.args and not isinstance(node.args[-1], ast.Starred):
            node.args[-1] = ast.Call(_hook("each_plain"), [node.args[-1]], [])
        given = [*node.args, *[keyword.value for keyword in node.keywords]]
        numpys = _numpys(dotted)
        if callable(numpys) and hooks.substitute(numpys) is not numpys and not of_lines:
            node.func = ast.Subscript(_hook("substitutes"), node.func, ast.Load())
            return node
        if self._asks_type(node):
            node.func = _hook("class_of")
            return node
        if grows:
            return _hooked(node, "stretched")
        may_be_large = name in _MAY_BE_LARGE and dotted[:1] != ["random"]
        if not given or self._takes_handles(node.func, dotted):
            return node
        if may_be_large or name in _MAKING:
            return _hooked(node, "drawn" if may_be_large else "prepared")
        if all(map(_is_literal, given)):
            return node
        is_method = isinstance(node.func, ast.Attribute) and name in self._defined
        may_recurse = not dotted and (is_method or name == getattr(self._scope, "name", None))
        hooked = _hooked(node, "direct" if may_recurse else "prepared")
        return self._if_needed(hooked, node, [node.func, *given])


def _numpys(dotted: list[str]) -> Any:
    """NumPy's function of that full name, or None."""
    match dotted:
        case ["numpy", name]:
            return vars(np).get(name)
        case ["numpy", "linalg" | "fft" as module, name]:
            return getattr(getattr(np, module), name, None)
    return None


def _dispatches(function: Any) -> bool:
    return isinstance(function, (np.ufunc, type(np.sum)))


def _stays_first(statement: ast.stmt, position: int) -> bool:
    match statement:
        case ast.Expr(ast.Constant(str())):
            return position == 0
        case ast.ImportFrom("__future__"):
            return True
    return False


def compile_own(source: str | bytes, filename: str) -> CodeType:
    """The code of a module of the user's."""
    try:
        tree = Rewriter().visit(compile(source, filename, "exec", ast.PyCF_ONLY_AST, True))
        code: CodeType = compile(tree, filename, "exec", dont_inherit=True)
    except RecursionError:  # A generated formula, of thousands of terms.
        return compile(source, filename, "exec", dont_inherit=True)
    return code

"""The import statements of the user's code: what they name, and what those of distarray become."""

import ast

_FACE = "distarray.runner.face"
_REPLACED = {
    "distarray": _FACE,
    "distarray.io": _FACE,
    "distarray.errors": "distarray.errors",
    "distarray.special": "scipy.special",
    **{f"distarray.{name}": f"numpy.{name}" for name in ("fft", "linalg", "random", "testing")},
}


def _replacement(module: str) -> str | None:
    """What the script gets for `module`; None if only an SPMD program can use that."""
    top, *rest = module.split(".")
    if top == "mpi4py":
        return None
    if top != "distarray" or rest[:1] == ["runner"]:
        return module
    return ".".join(rest) if rest[:1] == ["scipy"] else _REPLACED.get(module)


def redirect(node: ast.Import | ast.ImportFrom, refuse: ast.expr) -> list[ast.stmt]:
    """The statements that stand for `node`. They call `refuse` for a module that cannot be had."""

    def refusal(module: str) -> ast.stmt:
        return ast.Expr(ast.Call(refuse, [ast.Constant(module)], []))

    if isinstance(node, ast.ImportFrom):
        if node.level or node.module is None:
            return [node]
        module = _replacement(node.module)
        return [ast.ImportFrom(module, node.names, 0) if module else refusal(node.module)]
    statements: list[ast.stmt] = []
    for alias in node.names:
        if (module := _replacement(alias.name)) is None:
            statements.append(refusal(alias.name))
        elif module == alias.name or alias.asname:
            statements.append(ast.Import([ast.alias(module, alias.asname)]))
        else:
            statements.append(ast.Import([ast.alias(_FACE, "distarray")]))
    return statements


def imported_names(nodes: list[ast.AST]) -> dict[str, str]:
    """The full name behind each name that `nodes` import; behind "*", NumPy if all of it is."""
    names = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                names[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for alias in node.names:
                full = module if alias.name == "*" else f"{module}.{alias.name}"
                names[alias.asname or alias.name] = full
    return names

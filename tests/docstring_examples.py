"""Run the examples in all the package's docstrings: ``python -m tests.docstring_examples``."""

import ast
import doctest
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import distarray as da

PACKAGE = Path(da.__file__).parent
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            text = isinstance(node, _DOCUMENTED) and ast.get_docstring(node)
            if text and ">>>" in text and ("torch" not in text or find_spec("torch")):
                name, scope = getattr(node, "name", path.stem), {"da": da, "np": np}
                yield doctest.DocTestParser().get_doctest(text, scope, name, str(path), None)


if __name__ == "__main__":
    runner = doctest.DocTestRunner(optionflags=doctest.FAIL_FAST | doctest.ELLIPSIS)
    for example in examples():
        assert not runner.run(example).failed, example.name
    da.print(runner.tries, "examples")

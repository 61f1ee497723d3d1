"""``ElementwiseKernel``, for code that is a list of assignments of calls."""

import re

import numpy as np

from cupy._array import kernel, ndarray

_NAMES = {name: getattr(np, name) for name in ("fabs", "sqrt", "exp", "log", "tanh", "sin", "cos")}
_NAMES |= {
    f"__{prefix}{ufunc.__name__[:3]}_rn": lambda a, b, ufunc=ufunc, code=prefix: ufunc(
        a, b, dtype=code
    )
    for prefix in "fd"
    for ufunc in (np.add, np.subtract, np.multiply, np.divide)
}


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name):
        self._inputs, self._outputs = (
            [each.split() for each in params.split(",")] for params in (in_params, out_params)
        )
        self._code = re.sub(r"^(float|double) ", "", operation, flags=re.MULTILINE)

    def __call__(self, *args):
        declared = [*self._inputs, *self._outputs]
        for (dtype, name), x in zip(declared, args, strict=True):
            if not isinstance(x, (ndarray, np.generic)) or x.dtype != dtype:
                raise TypeError(f"Type is mismatched. {name} {type(x)} {dtype}")
        kernel(self._run)(*args)

    def _run(self, *args):
        values = {name: x for (_, name), x in zip(self._inputs, args)}
        exec(self._code, dict(_NAMES), values)
        for (_, name), out in zip(self._outputs, args[len(self._inputs) :]):
            out[...] = values[name]

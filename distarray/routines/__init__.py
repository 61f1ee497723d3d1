"""NumPy's semantics, one family a file. Importing the package registers every routine."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

"""Imports SciPy's distribution functions without the rest of `scipy.special` and `scipy.linalg`.

Initializing those two packages takes a fifth of a small fit's time, and a fit uses only ufuncs.
"""

import importlib
import importlib.util
import sys
from typing import Any


def defer_scipy_packages() -> None:
    """Defer both packages for the whole process, and so only for a command, not for the library."""
    if "scipy.linalg" not in sys.modules:
        _defer_package("scipy.linalg", None)  # The ufuncs link to one of its extension modules.
        _defer_package("scipy.special", "scipy.special._ufuncs")


def _defer_package(name: str, provider_name: str | None) -> None:
    """Run the package's `__init__` only for an attribute that module `provider_name` lacks."""
    spec = importlib.util.find_spec(name)
    assert spec
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    attributes = vars(package)

    def get_attribute(attribute: str) -> Any:
        if provider_name and hasattr(provider := importlib.import_module(provider_name), attribute):
            attributes[attribute] = getattr(provider, attribute)
        else:
            del attributes["__getattr__"]
            assert spec.loader
            spec.loader.exec_module(package)
        return getattr(package, attribute)

    attributes["__getattr__"] = get_attribute

"""Packages that only some jobs need."""

from importlib import import_module
from typing import Any

from feasym.symbolic.errors import ModelError


def require(package: str, job: str) -> Any:
    """The package, or an error that says how to install it."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:  # it is there but broken, and installing it again would not help
            raise
        raise ModelError(f"{job} needs the package {package}; install it with: pip install {package}") from None

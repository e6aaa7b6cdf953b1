"""Optional packages load on first use."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f'This needs {package}. Install it with: pip install "elmfast[{extra}]"', name=package
        ) from error

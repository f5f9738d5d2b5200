"""Train and run segmentation models on medical scans.

Only the names in `__all__` are public. They load on first use, since torch takes seconds.
"""

import importlib
from typing import TYPE_CHECKING

from segnet.version import __version__ as __version__

if TYPE_CHECKING:
    from segnet.api import (
        Model,
        check,
        convert_config,
        evaluate,
        export,
        infer,
        init,
        load_config,
        train,
    )
    from segnet.demos.running import demo
    from segnet.errors import ScanWarning, UserError

__all__ = [
    "Model",
    "ScanWarning",
    "UserError",
    "check",
    "convert_config",
    "demo",
    "evaluate",
    "export",
    "infer",
    "init",
    "load_config",
    "train",
]

_OUTSIDE_THE_API = {
    "ScanWarning": "segnet.errors",
    "UserError": "segnet.errors",
    "demo": "segnet.demos.running",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'segnet' has no attribute {name!r}")
    return getattr(importlib.import_module(_OUTSIDE_THE_API.get(name, "segnet.api")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

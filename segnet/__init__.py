"""Train and run segmentation models on medical scans.

Only the names in `__all__` are public. They load on first use, since torch takes seconds.
"""

import importlib
from typing import TYPE_CHECKING

from segnet.version import __version__ as __version__

if TYPE_CHECKING:
    from segnet.api.checking import check
    from segnet.api.converting import convert_config
    from segnet.api.evaluation import evaluate
    from segnet.api.exporting import export
    from segnet.api.inference import infer
    from segnet.api.loading import load_config
    from segnet.api.model import Model
    from segnet.api.starting import init
    from segnet.api.training import train
    from segnet.demos.running import demo
    from segnet.errors import UserError

__all__ = [
    "Model",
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

_HOMES = {
    "Model": "segnet.api.model",
    "UserError": "segnet.errors",
    "check": "segnet.api.checking",
    "convert_config": "segnet.api.converting",
    "demo": "segnet.demos.running",
    "evaluate": "segnet.api.evaluation",
    "export": "segnet.api.exporting",
    "infer": "segnet.api.inference",
    "init": "segnet.api.starting",
    "load_config": "segnet.api.loading",
    "train": "segnet.api.training",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'segnet' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Object detection by selective search, trained on a CPU.

Exports are imported lazily, on first access, so that `import seldet` and `seldet --help` start fast.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .detector import Detector
    from .proposals import selective_search
    from .runtime.errors import SeldetError
    from .training import train
    from .workflows.check import check
    from .workflows.detect.run import detect_images
    from .workflows.evaluate import evaluate
    from .workflows.propose import propose

__version__ = "0.3.0"
__all__ = [
    "Detector",
    "SeldetError",
    "__version__",
    "check",
    "detect_images",
    "evaluate",
    "propose",
    "selective_search",
    "train",
]

_MODULE_BY_EXPORT = {
    "Detector": "detector",
    "SeldetError": "runtime.errors",
    "check": "workflows.check",
    "detect_images": "workflows.detect.run",
    "evaluate": "workflows.evaluate",
    "propose": "workflows.propose",
    "selective_search": "proposals",
    "train": "training",
}

if not TYPE_CHECKING:  # hidden so that type checkers still report undefined attributes

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_EXPORT:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULE_BY_EXPORT[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__

"""Stand-ins for two packages that SGLang imports but this backbone never calls, and that have no CPU build to match."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

NAMES = ("torchvision", "torchvision.transforms", "torchvision.transforms.functional", "vllm", "vllm._custom_ops")


class Unusable(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Unusable(f"{cls.__name__}.{name}", (), {})

    def __call__(cls, *args, **kwargs):
        raise AssertionError(f"the placeholder {cls.__name__} was called")


class Placeholder(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Unusable(f"{self.__name__}.{name}", (), {})


def install():
    import sglang  # noqa: F401
    from transformers.utils import is_torchvision_available

    if is_torchvision_available():  # a full install; otherwise transformers now remembers that it is missing
        return
    for name in NAMES:
        module = sys.modules.setdefault(name, Placeholder(name))
        module.__spec__, module.__path__ = ModuleSpec(name, None), []

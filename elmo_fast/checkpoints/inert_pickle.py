"""Reads the tensors in a pickle of any objects, and runs none of its code.

Each class or function that the pickle names, but for the few that make a tensor, is replaced by a
stand-in that only collects what it is given. This module also serves as torch's `pickle_module`.
"""

import io
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any

import torch

from elmo_fast.sources.formats import is_torch_file


def read(file: IO[bytes]) -> Any:
    """From `torch.save` or `pickle.dump`. An object becomes a dict of its items and attributes."""
    head = file.read(512)
    file.seek(0)
    if not is_torch_file(head):
        return load(file)
    try:
        # This also refuses TorchScript and the oldest format, which the call below would run.
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        file.seek(0)
    return torch.load(file, "cpu", pickle_module=sys.modules[__name__], weights_only=False)


class _StandIn(dict[Any, Any]):
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any, **__: Any) -> "_StandIn":
        return _StandIn()

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:
            if isinstance(part, dict):
                dict.update(self, part)

    def append(self, item: Any) -> None:
        self[len(self)] = item

    add = append


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> torch.Tensor:
    return torch.empty(0, dtype=storage.dtype, device="cpu").set_(storage, offset, shape, strides)


# The names are part of torch's file format. None of torch's own functions is called for them.
_MAKERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch.nn.parameter.Parameter": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda make, _, parts, __: make(*parts),
    "torch.storage._load_from_bytes": lambda data: read(io.BytesIO(data)),
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # bytes, before protocol 3
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set attributes on what it is given, so it is given nothing that lasts."""
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if make := _MAKERS.get(f"{module}.{name}"):
            return lambda *arguments: make(*arguments)
        return type("StandIn", (_StandIn,), {})

    def load(self) -> Any:
        # Old files hold each module's source, which torch would compare with the class's own.
        if storage_of := getattr(self, "persistent_load", None):
            self.persistent_load = lambda key: key[1] if key[0] == "module" else storage_of(key)  # type: ignore[method-assign]
        return super().load()


def load(file: IO[bytes], **settings: Any) -> Any:
    return Unpickler(file, **settings).load()

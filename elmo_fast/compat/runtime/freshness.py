"""Notices every change to a weight, almost always without reading its values.

torch's version counter misses writes through `.data` or numpy, fused optimizers and collectives.
So we seal a weight's memory by marking it copy-on-write. No copy is ever made, because nothing
shares the mark. torch removes it as soon as anything asks for writable memory, and a seal that is
still there therefore proves that nothing was written.

Where a seal would prove nothing, we keep a copy of the weight and compare every value.
"""

# ruff: noqa: SLF001
# mypy: disable-error-code="attr-defined"

import warnings
import weakref
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes
_SLOW_TO_COMPARE = 4 << 20  # bytes

# Each sealing of a storage has an object of its own. Two models may share a weight, and one of them
# must not take the other's new seal for its own old one.
_seals: weakref.WeakKeyDictionary[torch.UntypedStorage, object] = weakref.WeakKeyDictionary()


class Watch:
    """Tells whether a weight still has the values that it had when this was made.

    `unshared` is as for `seal`. With `keep_copy`, a seal that a mere read breaks before the next
    call, as `torch.save` does, is not taken for a change.
    """

    def __init__(self, weight: Tensor, unshared: Tensor, keep_copy: bool) -> None:
        self._seal, self._layout = seal(weight, unshared), _layout(weight)
        self._copy = weight.detach().clone() if keep_copy or self._seal is None else None

    def unchanged(self, weight: Tensor, unshared: Tensor) -> bool:
        if _layout(weight) != self._layout:
            return False
        if self._seal is not None and self._seal is _intact_seal(weight):
            self._copy = None
            return True
        if (copy := self._copy) is None or not _same_bits(copy, weight):
            return False
        self._seal = seal(weight, unshared)
        if self._seal is None and weight.nbytes > _SLOW_TO_COMPARE:
            warnings.warn(
                "each call of ELMo compares all its weights with a copy, which is slow. Writes to "
                "them cannot be watched in shared memory, or while a numpy array or a state dict "
                "of them is kept",
                stacklevel=1,
            )
        return True


def seal(weight: Tensor, unshared: Tensor) -> object | None:
    """The weight's intact seal, or a new one. None if a write might leave a seal unbroken.

    That is so where another tensor refers to the memory, since it may stand behind a numpy array or
    a DLPack capsule that already has the address. `unshared` is a tensor that nobody else refers
    to, and that was passed here in the same way as `weight`: calls add references of their own.
    """
    if type(weight) not in (Tensor, nn.Parameter) or not _torch_can_seal():
        return None
    if (intact := _intact_seal(weight)) is not None:
        return intact
    (to_memory, to_tensor), expected = _references(weight), _references(unshared)
    # Autograd refers to a weight that trains, but DLPack refuses to export one.
    if to_memory > expected[0] or (to_tensor > expected[1] and not weight.requires_grad):
        return None
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:  # the memory belongs to numpy or a file, or other processes share it
        return None
    _seals[weight.untyped_storage()] = object()
    return _intact_seal(weight)


def _intact_seal(weight: Tensor) -> object | None:
    marked = torch._C._is_cow_tensor(weight)
    return _seals.get(weight.untyped_storage()) if marked else None


def _references(tensor: Tensor) -> tuple[int, int]:
    """How many of torch's own objects refer to the tensor's memory, and to the tensor itself."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata), tensor._use_count()


@cache
def _torch_can_seal() -> bool:
    """The calls are private, so this tries that they exist and still do what we rely on."""
    probe = torch.zeros(2, device="cpu")
    try:
        alone, view = _references(probe), probe.data
        torch._lazy_clone(probe)
        marked = torch._C._is_cow_tensor(probe)
        view[0] = 1
        return marked and not torch._C._is_cow_tensor(probe) and _references(probe) > alone
    except (AttributeError, RuntimeError, TypeError):
        return False


def _layout(weight: Tensor) -> tuple[Any, ...]:
    """Assigning to `.data` can change these and write nothing."""
    return weight.dtype, weight.shape, weight.stride(), weight.storage_offset()


def _same_bits(copy: Tensor, weight: Tensor) -> bool:
    """They are compared as integers, because NaN is not equal to itself."""
    bits = _INTEGERS[weight.element_size()]
    return copy.device == weight.device and torch.equal(copy.view(bits), weight.detach().view(bits))

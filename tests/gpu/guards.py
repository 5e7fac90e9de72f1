"""Buffers that show a kernel's stray loads and stores."""

import numpy as np
import torch

from tests.support.gpu import DEVICE, INTERPRETED

_BAND = 4096
_INTEGER_POISON = 1 << 30


class Guards:
    """Sets each buffer between bands of NaN, which a stray load spreads and a stray store erases.

    That misses a stray value that is thrown away, though on a GPU its load may fault. So under
    the interpreter every address is checked as well.
    """

    def __init__(self, monkeypatch):
        self._wholes, self._spans = [], []
        self.checked_accesses = 0
        if INTERPRETED:
            from triton.runtime.interpreter import InterpreterBuilder

            for name, mask_place in ("create_masked_load", 0), ("create_masked_store", 1):
                access = getattr(InterpreterBuilder, name)
                monkeypatch.setattr(InterpreterBuilder, name, self._checked(access, mask_place))

    def copy(self, tensor, dtype=None):
        dtype = dtype or tensor.dtype
        poison = torch.nan if dtype.is_floating_point else _INTEGER_POISON
        whole = torch.full((tensor.numel() + 2 * _BAND,), poison, dtype=dtype, device=DEVICE)
        inner = whole[_BAND:-_BAND].view(tensor.shape).copy_(tensor)
        self._wholes.append(whole)
        self._spans.append((inner.data_ptr(), inner.data_ptr() + inner.nbytes))
        return inner

    def weight(self, tensor, dtype=None):
        """`copy`, laid out as the kernels take a matrix of weights."""
        from elmo_fast_kernels.tiles import arranged

        laid_out = arranged(tensor.to(dtype or tensor.dtype))
        return self.copy(laid_out) if laid_out.is_contiguous() else self.copy(laid_out.mT).mT

    def empty(self, *shape, dtype=torch.float32):
        return self.copy(torch.full(shape, torch.nan), dtype)

    def assert_bands_are_whole(self):
        for whole in self._wholes:
            bands = torch.cat([whole[:_BAND], whole[-_BAND:]])
            untouched = bands.isnan() if whole.is_floating_point() else bands == _INTEGER_POISON
            assert untouched.all(), "a kernel wrote outside its buffer"
        assert self.checked_accesses or not INTERPRETED, "no access went through the check"

    def _checked(self, access, mask_place):
        def checked(builder, pointers, *args, **kwargs):
            addresses = pointers.data[args[mask_place].data.astype(bool)]
            if addresses.size:
                self.checked_accesses += 1
                first, last = np.min(addresses), np.max(addresses)
                assert any(start <= first and last < end for start, end in self._spans), (
                    "a kernel reached outside its buffer"
                )
            return access(builder, pointers, *args, **kwargs)

        return checked

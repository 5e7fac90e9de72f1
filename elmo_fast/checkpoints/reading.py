"""Careful reading, for what several formats share: settings, state dicts and single tensors."""

import json
import pickle
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from elmo_fast.errors import NO_MEMORY, DamagedFileError, ModelError
from elmo_fast.model.config import RELEASED_SIZES, Config
from elmo_fast.model.weights import CHAR_TABLE, convolution_names, lstm_names
from elmo_fast.sources.folders import MAX_SETTINGS_BYTES
from elmo_fast.sources.formats import read_head

_PIECE_BYTES = 1 << 20  # checked while it is still in the processor's cache


@contextmanager
def reading(source: object, file_kind: str = "") -> Iterator[None]:
    """Turn whatever goes wrong in the block into a `ModelError` that names `source`.

    With `file_kind`, such as "torch", a library is parsing the file, so an error means damage.
    Without it, the block reads settings, so an error means that they are malformed.
    """
    try:
        yield
    except ModelError as error:
        raise type(error)(f"{source}: {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # damage surfaces as almost any type
        problem = f"the settings are malformed ({error})"
        if file_kind and NO_MEMORY.search(str(error)):
            problem = f"out of memory while reading it ({str(error).splitlines()[0]})"
        elif file_kind:
            problem = f"not a whole {file_kind} file; it may be truncated ({error})"
            raise DamagedFileError(f"{source}: {problem}") from error
        elif isinstance(error, KeyError):
            problem = f"the key {error} is missing"
        raise ModelError(f"{source}: {problem}") from error


def read_json(path: Path) -> Any:
    data = read_head(path, MAX_SETTINGS_BYTES + 1)
    if len(data) > MAX_SETTINGS_BYTES:
        raise ModelError(f"{path}: too large for a file of settings; is this the weights file?")
    try:
        return json.loads(data)  # given bytes, it finds the encoding and skips a byte order mark
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path}: not a JSON file ({error})") from error


def read_torch(path: Path, *, mmap: bool = False) -> Mapping[str, Any]:
    """A `torch.save` file of any age, on the CPU. No code in it is run."""
    read_head(path)
    with path.open("rb") as file, reading(path, "torch"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old pickle protocols and storage types
        try:
            state = torch.load(
                path if mmap else file, map_location="cpu", weights_only=True, mmap=mmap
            )
        except pickle.UnpicklingError as error:
            problem = "damaged, or holds more than tensors; other objects are never unpickled"
            raise ModelError(problem) from error
        if not isinstance(state, Mapping):
            raise ModelError(f"holds a {type(state).__name__}, not a state dict")
    return state


def read_state_dict(path: Path) -> dict[str, torch.Tensor]:
    return {name: value for name, value in read_torch(path).items() if torch.is_tensor(value)}


def check_shape(name: str, found: tuple[int, ...] | None, wanted: tuple[int, ...]) -> None:
    if found is None:
        raise ModelError(f"tensor {name}, of shape {wanted}, is missing")
    if tuple(found) != wanted:
        raise ModelError(f"tensor {name} has shape {tuple(found)}, but the model needs {wanted}")


def finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ModelError(f"tensor {name} holds NaN or infinity")
    return values


def crc32c(data: bytes | np.ndarray, before: int = 0) -> int:
    """The checksum of contiguous data. `before` is that of any data that came before it."""
    import google_crc32c

    return google_crc32c.extend(before, np.frombuffer(data, np.uint8))


def check_values(name: str, values: np.ndarray, checksum: int | None) -> np.ndarray:
    """The contiguous tensor itself, if it is finite and has this CRC-32C, where one is given."""
    flat, step = values.reshape(-1), _PIECE_BYTES // values.itemsize
    found, all_finite = 0, True
    for start in range(0, len(flat), step):
        piece = flat[start : start + step]
        found, all_finite = crc32c(piece, found), all_finite and bool(np.isfinite(piece).all())
    if checksum not in (None, found):
        raise DamagedFileError(f"tensor {name} does not match its checksum, so the file is damaged")
    return values if all_finite else finite(name, values)


class Stored(NamedTuple):
    """A name in a state dict, which may lack it. `source` names the file in errors."""

    source: object
    state: Mapping[str, torch.Tensor]
    name: str

    def shape(self, axes: int) -> tuple[int, ...]:
        if self.name not in self.state:
            raise ModelError(f"{self.source}: tensor {self.name} is missing")
        if len(shape := tuple(self.state[self.name].shape)) != axes:
            raise ModelError(
                f"{self.source}: tensor {self.name} has shape {shape}, not {axes} axes"
            )
        return shape

    def layers(self) -> int:
        """How many numbered layers follow the name. The highest counts, so a gap is noticed."""
        numbered = re.compile(re.escape(self.name) + r"([0-9]{1,3})\.")
        matches = filter(None, map(numbered.match, map(str, self.state)))
        return max((int(match[1]) + 1 for match in matches), default=0)

    def tensor(self, shape: tuple[int, ...]) -> torch.Tensor:
        """The tensor as float32 on the CPU, if it is finite and has this shape."""
        with reading(self.source, "torch"):
            check_shape(self.name, getattr(self.state.get(self.name), "shape", None), shape)
            tensor = self.state[self.name].detach()
            if tensor.layout != torch.strided or tensor.is_meta:
                raise ModelError(f"tensor {self.name} is sparse, or has no values")
            # numpy converts, because a parallel torch operation hangs in a forked child.
            if tensor.dtype == torch.bfloat16:
                bits = tensor.cpu().view(torch.int16).numpy().astype(np.int32)
                values = (bits << 16).view(np.float32)
            elif tensor.dtype in (torch.float16, torch.float32, torch.float64):
                values = tensor.cpu().numpy().astype(np.float32, copy=False)
            else:
                raise ModelError(f"tensor {self.name} holds {tensor.dtype}, not floats")
            return torch.from_numpy(finite(self.name, values))


def config_from_shapes(source: object, find: Callable[[str], Stored]) -> Config:
    """The tensors' sizes, and the released models' other settings. `find` takes our names."""
    char_count, char_dim = find(CHAR_TABLE).shape(axes=2)
    projection_dim, cell_dim = find(lstm_names(0, 0).projection).shape(axes=2)
    filters = range(find("_token_embedder.char_conv_").layers())
    kernels = [find(convolution_names(index).weight).shape(axes=3) for index in filters]
    with reading(source):
        return Config(
            projection_dim=projection_dim,
            cell_dim=cell_dim,
            lstm_layers=find("_elmo_lstm.forward_layer_").layers(),
            filters=tuple((width, channels) for channels, _, width in kernels),
            highways=find("_token_embedder._highways._layers.").layers(),
            char_dim=char_dim,
            char_count=char_count,
        )


def released_or_refuse(source: object, sizes: Config, remedy: str) -> Config:
    """For weights whose settings nothing records: `sizes`, if they are a released model's.

    The activation and the clips change every vector, so they are never guessed for other shapes.
    The tables of characters and of words may have any length.
    """
    shapes = replace(sizes, char_count=Config.char_count, word_count=0, word_dim=0)
    if shapes not in RELEASED_SIZES.values():
        raise ModelError(
            f"{source}: nothing records its activation and clips, and its shapes are not a "
            f"released model's. {remedy}"
        )
    return sizes

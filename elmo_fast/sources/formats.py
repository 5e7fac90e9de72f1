"""The one table of model formats: what each is called, and how its files are recognised."""

import re
from dataclasses import dataclass
from pathlib import Path

from elmo_fast.errors import ModelError

OPTIONS_FILE, WEIGHTS_FILE, SOFTMAX_FILE = "options.json", "weights.hdf5", "softmax.safetensors"

# torch.save writes a pickled magic number or, since 1.6, a zip that begins with a pickle.
_TORCH_SAVE = rb"\x80.{1,10}\x8a\nl\xfc\x9cF|PK\x03\x04.{26}[^/\x00]*/data\.pkl"
_PLAIN_PICKLE = rb"\x80[\x02-\x05]"
_NAMES_BYTES = 8 << 20  # torch and safetensors both put the tensors' names before their values


@dataclass(frozen=True)
class Format:
    """A folder is searched for every format's `names`, then `loose_names`, then `checkpoints`.

    Each is a tuple of patterns for a file's name, in order of preference.
    """

    name: str
    signature: bytes | None = None  # a regular expression for the file's first bytes
    suffixes: tuple[str, ...] = ()  # these decide only where no signature matches
    names: tuple[str, ...] = ()  # what its weights are usually called
    loose_names: tuple[str, ...] = ()  # these may as well be vectors saved beside a model
    checkpoints: tuple[str, ...] = ()  # what its trainers write, often beside finished weights
    written_as: tuple[str, ...] = ()  # the files that `convert` writes, with the weights last


TORCH = Format(
    "torch",
    _TORCH_SAVE + b"|" + _PLAIN_PICKLE,
    suffixes=(".th", ".pt", ".pth", ".ckpt"),
    names=("weights.th", "best.th"),
    checkpoints=("pytorch_model*.bin", "*.ckpt", "*.pt", "*.pth", "*.th"),
)
# These are torch files too, and only their names tell them apart.
MANY_LANGS = Format("ELMoForManyLangs", names=("token_embedder.pkl", "encoder.pkl"))
BILM_TF = Format(
    "bilm-tf",
    rb"\x89HDF",
    suffixes=(".hdf5", ".h5"),
    # bio_embeddings saves SeqVec as `weights_file` and `options_file`.
    names=(WEIGHTS_FILE, "model.hdf5", "*weights*.hdf5", "*weights*.h5", "weights_file"),
    loose_names=("*.hdf5", "*.h5"),
    written_as=(OPTIONS_FILE, WEIGHTS_FILE),
)
SAFETENSORS = Format(
    "safetensors",
    rb'.{4}\x00{4}\{"',
    suffixes=(".safetensors",),
    names=("model.safetensors", "*.safetensors"),
    written_as=("model.safetensors",),
)
TENSORFLOW = Format("TensorFlow", suffixes=(".index",), checkpoints=("*.index",))
ARCHIVE = Format(
    "archive",
    rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar",
    suffixes=(".zip", ".tar", ".gz", ".tgz"),
)
ONNX = Format("onnx", suffixes=(".onnx",), written_as=("model.onnx",))  # written, never read

# Where two formats match, the earlier one counts. For example, a torch file is also a zip.
FORMATS = TENSORFLOW, TORCH, MANY_LANGS, BILM_TF, SAFETENSORS, ARCHIVE, ONNX


def format_of(path: Path) -> Format | None:
    """The content decides first, because a download's name may say nothing."""
    head = read_head(path)
    if path.name in MANY_LANGS.names:
        return MANY_LANGS
    return format_by_content(head) or format_by_suffix(path)


def format_by_content(head: bytes) -> Format | None:
    found = (f for f in FORMATS if f.signature and re.match(f.signature, head, re.DOTALL))
    return next(found, None)


def format_by_suffix(path: Path) -> Format | None:
    return next((each for each in FORMATS if path.suffix.lower() in each.suffixes), None)


def may_hold_a_model(path: Path) -> bool:
    """Any program may have written a file of tensors, so we look for a name of ELMo's in it."""
    if (found := format_of(path)) in (TORCH, SAFETENSORS):
        return b"_char_embedding_weights" in read_head(path, _NAMES_BYTES)
    return found is not None


def is_torch_file(head: bytes) -> bool:
    """Whether `torch.save` wrote it. The format `TORCH` takes in plain pickles too."""
    return re.match(_TORCH_SAVE, head, re.DOTALL) is not None


def read_head(path: Path, size: int = 512) -> bytes:
    """The first bytes, or with -1 all. A missing file is a FileNotFoundError, not a bad model."""
    with path.open("rb") as file:
        head = file.read(size)
    if head.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path}: only a Git LFS pointer; run `git lfs pull` to get the file")
    return head

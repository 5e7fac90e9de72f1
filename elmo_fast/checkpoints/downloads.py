"""The released models' addresses, and files fetched over HTTP into the cache."""

import hashlib
import os
import re
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import h5py
from safetensors import SafetensorError, safe_open
from tqdm.auto import tqdm

from elmo_fast.checkpoints import archives
from elmo_fast.checkpoints.cache import cache_folder, cached
from elmo_fast.checkpoints.files import read_json, read_state_dict
from elmo_fast.checkpoints.kinds import Kind, kind_of
from elmo_fast.errors import ModelError

_BASE = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo/"
# People's code spells the same bucket in several ways.
_ANY_BASE = re.compile(
    r"https?://(s3[-.]us-west-2\.amazonaws\.com/allennlp|allennlp\.s3([-.]us-west-2)?"
    r"\.amazonaws\.com)/models/elmo/"
)
_TIMEOUT_SECONDS = 30


def _standard_pair(name: str) -> tuple[str, str]:
    return f"{name}/elmo_{name}_options.json", f"{name}/elmo_{name}_weights.hdf5"


# (options, weights), under the base
RELEASED = {
    "small": _standard_pair("2x1024_128_2048cnn_1xhighway"),
    "medium": _standard_pair("2x2048_256_2048cnn_1xhighway"),
    "original": _standard_pair("2x4096_512_2048cnn_2xhighway"),
    "5.5b": _standard_pair("2x4096_512_2048cnn_2xhighway_5.5B"),
    "pubmed": (
        "contributed/pubmed/elmo_2x4096_512_2048cnn_2xhighway_options.json",
        "contributed/pubmed/elmo_2x4096_512_2048cnn_2xhighway_weights_PubMed_only.hdf5",
    ),
    "portuguese": ("contributed/pt/elmo_pt_options.json", "contributed/pt/elmo_pt_weights.hdf5"),
}


def released_name(source: str) -> str | None:
    """The released model that a name, or the address of its weights, stands for."""
    if base := _ANY_BASE.match(source):
        rest = source[base.end() :]
        return next((name for name, (_, weights) in RELEASED.items() if weights == rest), None)
    name = "5.5b" if source == "5.5B" else source
    return name if name in RELEASED else None


def released_urls(name: str) -> tuple[str, str]:
    """The addresses of a released model's options and weights."""
    options, weights = RELEASED[name]
    return _BASE + options, _BASE + weights


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def fetch(*urls: str) -> list[Path]:
    """The files' places in the cache. Only a missing file touches the network."""
    wanted = [_address_and_entry(url) for url in urls]
    for address, entry in wanted:
        try:
            cached(entry, partial(_download, address))
        except (OSError, NotImplementedError) as error:  # the latter, for a disk with no locks
            by_hand = "".join(f"\n  {a}\n    as {e}" for a, e in wanted if not os.path.exists(e))
            raise OSError(
                f"could not download {address} ({error}).\nTo do it by hand, save{by_hand}\n"
                "ELMO_FAST_CACHE moves the cache, and ELMO_FAST_MIRROR names a mirror of the "
                "released models."
            ) from error
    return [entry for _, entry in wanted]


def _address_and_entry(url: str) -> tuple[str, Path]:
    """Where to download from, and where to. The entry does not depend on the mirror."""
    address = url
    if base := _ANY_BASE.match(url):
        rest = url[base.end() :]
        if mirror := os.environ.get("ELMO_FAST_MIRROR"):
            address = f"{mirror.rstrip('/')}/{rest}"
        for name, pair in RELEASED.items():
            if rest in pair:
                return address, cache_folder() / name / rest.rpartition("/")[2]
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", unquote(urlsplit(url).path).rpartition("/")[2])
    digest = hashlib.sha256(url.encode()).hexdigest()[:16]
    return address, cache_folder() / "urls" / digest / (name[-100:].strip(".") or "model")


def _download(url: str, path: Path) -> None:
    import pooch

    # pooch sets the true total, but ignores a bar that starts with none.
    with (
        tqdm(total=1, desc=path.name, unit="B", unit_scale=True, disable=None) as bar,
        path.open("wb") as file,
    ):
        download = pooch.HTTPDownloader(bar, chunk_size=1 << 18, timeout=_TIMEOUT_SECONDS)
        download(url, file, None)
        os.fsync(file.fileno())
    _check_whole(path)


def _check_whole(path: Path) -> None:
    """No checksums are published. This keeps a login page or a cut file out of the cache."""
    with path.open("rb") as file:
        head = file.read(64)
    if not head or head.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise OSError("the server sent a web page, or nothing, in place of the file")
    try:
        kind = kind_of(path)
        if kind is Kind.HDF5:
            h5py.File(path, "r", locking=False).close()
        elif kind is Kind.ARCHIVE:
            with archives.unpacked(path):
                pass
        elif kind is Kind.SAFETENSORS:
            safe_open(path, framework="numpy")
        elif kind is Kind.TORCH:
            read_state_dict(path)
        elif path.suffix == ".json":
            read_json(path)
    except (OSError, ModelError, SafetensorError) as error:
        raise OSError(f"what arrived is unusable: {error}") from error

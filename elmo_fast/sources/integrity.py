"""Whether a download is whole. No checksums are published, so the file's structure decides."""

import json
import re
import zipfile
from pathlib import Path

from elmo_fast.errors import DamagedFileError, ModelError
from elmo_fast.sources import archives
from elmo_fast.sources.folders import MAX_SETTINGS_BYTES
from elmo_fast.sources.formats import ARCHIVE, BILM_TF, SAFETENSORS, TORCH, format_by_content


def check_file(path: Path, *, every_byte: bool = False) -> None:
    """Raises DamagedFileError. It takes milliseconds, unless `every_byte` is to be read."""
    with path.open("rb") as file:
        head = file.read(512)
    if re.match(rb"(\xef\xbb\xbf)?\s*(\Z|<(!|html|\?xml|head|body))", head, re.IGNORECASE):
        raise DamagedFileError(f"{path}: a web page, or nothing, in place of the file")
    kind = format_by_content(head)
    try:
        if kind is ARCHIVE:
            archives.check(path, every_byte=every_byte)
        elif kind is SAFETENSORS:
            import safetensors

            with safetensors.safe_open(path, framework="numpy"):
                pass
        elif kind is TORCH:
            if head.startswith(b"PK"):  # the older format has no index; loading checks it
                zipfile.ZipFile(path).close()
        elif kind is BILM_TF or not _is_text_of_a_model(path, head):
            import h5py

            with path.open("rb") as file:
                h5py.File(file, "r").close()  # its signature need not come first
    except MemoryError:
        raise
    except Exception as error:  # damage surfaces as almost any type
        if type(error) is ModelError:  # whole, but beyond a limit
            raise
        if kind is None:
            problem = f"not a file of a model; it begins {head[:100].decode('latin-1')!r}"
        else:
            problem = str(error).removeprefix(f"{path}: ")
        is_json = isinstance(error, json.JSONDecodeError) and head.startswith(b"{")
        raise DamagedFileError(f"{path}: {problem}", bool(kind or is_json)) from error


def _is_text_of_a_model(path: Path, head: bytes) -> bool:
    """Whether it is an options file or a vocabulary."""
    if path.suffix.lower() in BILM_TF.suffixes:
        return False
    if b"<S>" in head:
        return True
    return path.stat().st_size <= MAX_SETTINGS_BYTES and "lstm" in json.loads(path.read_bytes())

"""Changing, packing and comparing models' files."""

import io
import json
import tarfile
import zipfile
from contextlib import contextmanager

import h5py
import torch

from tests.support.compare import assert_close


@contextmanager
def edited_json(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


@contextmanager
def edited_state_dict(path):
    state = torch.load(path, weights_only=True)
    yield state
    torch.save(state, path)


def replace_dataset(path, name, change):
    with h5py.File(path, "r+") as file:
        values = change(file[name][...])
        del file[name]
        file[name] = values


def contents(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, compression="gz"):
    """A content that is a string makes a symbolic link to it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def assert_same_model(actual, expected, tolerance="exact"):
    assert actual.config == expected.config
    assert actual.vocabulary == expected.vocabulary
    assert actual.weights.keys() == expected.weights.keys()
    names = list(expected.weights)
    assert_close(
        *([model.weights[name] for name in names] for model in (actual, expected)), tolerance
    )

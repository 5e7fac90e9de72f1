"""One file over HTTP: tried again after a passing failure, and resumed from where it broke off.

A download's folder holds the bytes so far, and a record that says what they are a part of.
"""

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
import urllib3
from tqdm.auto import tqdm

from elmo_fast.errors import DamagedFileError
from elmo_fast.sources.integrity import check_file
from elmo_fast.sources.retries import Retries, WrongAnswerError

_TIMEOUT_SECONDS = 30
_PIECE_BYTES = 1 << 18
_VERSION = 1

_log = logging.getLogger(__name__)


def download(url: str, path: Path) -> None:
    """Completes `path`, which an earlier run may have begun. What proves wrong is deleted."""
    retries, transfer = Retries(), _Transfer(url, path)
    with tqdm(desc=path.name, unit="B", unit_scale=True, disable=None) as bar:
        while True:
            before = transfer.held
            try:
                return transfer.attempt(bar)
            except (OSError, urllib3.exceptions.HTTPError) as error:
                if transfer.held > before and transfer.validator:
                    retries.note_progress()
                retries.wait_or_raise(error, has_answered=transfer.has_answered)


class _Transfer:
    def __init__(self, url: str, path: Path) -> None:
        self._url, self._path = url, path
        self._record = path.with_name(f".{path.name}.resume.json")
        self._source = hashlib.sha256(url.encode()).hexdigest()  # a URL may hold a secret
        self._discarded = 0
        self._size: int | None = None
        self.validator: str | None = None  # tells versions of the file apart
        self.has_answered = False
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(self._record.read_bytes())
            if (saved["version"], saved["source"]) == (_VERSION, self._source):
                self.validator, self._size = saved["validator"], saved["size"]
        self._inherited = self.held  # from an earlier run

    @property
    def held(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def attempt(self, bar: Any) -> None:
        if not self.validator:
            self._start_again("the server cannot resume")
        is_pieced = self.held > 0
        if not is_pieced or self.held != self._size:
            self._request(bar)
        if self._size is not None and self.held < self._size:
            raise WrongAnswerError(f"the server sent {self.held:,} of {self._size:,} bytes")
        try:
            # With no length announced, only the content can tell a cut from the end.
            check_file(self._path, every_byte=self._size is None)
        except DamagedFileError as error:
            problem = "what arrived is unusable" + str(error).removeprefix(str(self._path))
            if self._size is None and error.may_be_cut:
                raise WrongAnswerError(problem) from error
            self._start_again(problem)
            raise (WrongAnswerError if is_pieced else OSError)(problem) from error

    def _request(self, bar: Any) -> None:
        headers = {"Accept-Encoding": "identity"}  # or ranges would count compressed bytes
        if self.held and self.validator:
            headers |= {"Range": f"bytes={self.held}-", "If-Range": self.validator}
        with requests.get(self._url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as got:
            self.has_answered = True
            if got.status_code == 416 and self.held:
                self._start_again("the file on the server is damaged, or has changed")
                raise WrongAnswerError("the server refused to resume")
            got.raise_for_status()
            start = (
                self._resume(got.headers) if got.status_code == 206 else self._begin(got.headers)
            )
            bar.total = self._size
            bar.update(start - bar.n)
            with self._path.open("r+b" if start else "wb", buffering=0) as file:
                file.seek(start)
                # Unlike read, read1 loses nothing that came before a break.
                while piece := memoryview(got.raw.read1(_PIECE_BYTES, decode_content=True) or b""):
                    bar.update(len(piece))
                    while piece:
                        piece = piece[file.write(piece) :]

    def _begin(self, headers: Mapping[str, str]) -> int:
        self._start_again("the server did not resume")
        if headers.get("Content-Encoding", "identity") == "identity":
            length = headers.get("Content-Length", "")
            self._size = int(length) if length.isdecimal() else None
            self.validator = _validator(headers)
        record = {"version": _VERSION, "source": self._source, "size": self._size}
        self._record.write_text(json.dumps(record | {"validator": self.validator}), "utf-8")
        return 0

    def _resume(self, headers: Mapping[str, str]) -> int:
        """Not every server heeds If-Range, so the answer is checked too."""
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
        if (
            not match
            or int(match[1]) > self.held
            or self._size not in (None, int(match[2]))
            or _names_another_version(headers, self.validator or "")
        ):
            self._start_again("the file on the server keeps changing")
            raise WrongAnswerError("the server sent a part of another file")
        self._size = int(match[2])
        return int(match[1])

    def _start_again(self, cause: str) -> None:
        """Gives up rather than fetch more than one copy in vain."""
        held, size, earlier = self.held, self._size, self._discarded
        self._discarded += held - self._inherited
        self._path.unlink(missing_ok=True)
        self.validator, self._size, self._inherited = None, None, 0
        if held:
            _log.info("dropped %d bytes of %s: %s", held, self._path.name, cause)
        if held and earlier and self._discarded > (size or 0):
            raise OSError(f"gave up after {self._discarded:,} bytes had come in vain: {cause}")


def _names_another_version(headers: Mapping[str, str], validator: str) -> bool:
    """After If-Range, a server may leave out the headers that the client already has."""
    stated = headers.get("Last-Modified" if validator.endswith("GMT") else "ETag")
    return stated not in (None, validator)


def _validator(headers: Mapping[str, str]) -> str | None:
    tag = headers.get("ETag")
    return tag if tag and not tag.startswith("W/") else headers.get("Last-Modified")

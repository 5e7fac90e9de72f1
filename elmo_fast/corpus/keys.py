"""HDF5 keys for texts and ids: plain names, all different, from which the original can be read."""

import hashlib
import re
import sqlite3
from typing import Any
from urllib.parse import quote

_SPECIAL = re.compile(r"[%/#\x00\ud800-\udfff]|\A\.\Z")


class Keys:
    """Counts repeats in a temporary database, so that memory does not grow with the corpus."""

    def __init__(self) -> None:
        self._counts: Any = None

    def next(self, name: str) -> str:
        if self._counts is None:
            self._counts = sqlite3.connect("", check_same_thread=False)
            self._counts.execute("CREATE TABLE seen (name BLOB PRIMARY KEY, count) WITHOUT ROWID")
        key = _SPECIAL.sub(_escaped, name)
        digest = hashlib.sha256(key.encode()).digest()[:16]
        try:
            row = self._counts.execute("SELECT count FROM seen WHERE name = ?", [digest]).fetchone()
            count = row[0] + 1 if row else 1
            self._counts.execute("REPLACE INTO seen VALUES (?, ?)", [digest, count])
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot keep the list of keys in TMPDIR: {error}") from error
        return key if key and count == 1 else f"{key}#{count}"

    def close(self) -> None:
        if self._counts is not None:
            self._counts.close()


def _escaped(match: re.Match[str]) -> str:
    return "%2E" if match[0] == "." else quote(match[0], safe="", errors="surrogatepass")

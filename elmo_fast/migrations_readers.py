"""The reading options that releases before 0.3.0 stored, in today's form."""

from collections.abc import Mapping
from typing import Any

_ADDED = {"header": False, "skip_rows": 0, "sentence_column": None}

# Those releases guessed where today's asks for one of these options.
_ONCE_GUESSED = (
    "header",
    "skip_rows",
    "sheet",
    "delimiter",
    "keep_quotes",
    "csv_quotes",
    "encoding",
)


def job_settings(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """An unfinished job's settings, ready to be compared with those `given` to resume it.

    An older job may be given an option that it never had, such as `--header`. The digest of its
    records still refuses it if that changes what was read.
    """
    if "header" in stored:
        return dict(stored)
    settings = {**_ADDED, "other_columns": [], **stored}
    settings |= {name: given.get(name) for name in _ONCE_GUESSED if not stored.get(name)}
    if (stored.get("format"), given.get("format")) == ("jsonl", "json"):
        settings["format"] = "json"  # the suffix .json used to mean jsonl
    return settings

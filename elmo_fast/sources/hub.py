"""Models on the Hugging Face Hub. Its own client parses the address, downloads and retries."""

import os
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from elmo_fast.errors import MissingExtraError
from elmo_fast.extras import require
from elmo_fast.files import portable_name
from elmo_fast.sources.cache import cache_folder, cached
from elmo_fast.sources.folders import is_checkpoint_file, is_model_file, is_weights

SCHEME = "hf://"
_TIMEOUT_SECONDS = 30


def fetch(address: str) -> Path:
    """The file or the folder in the cache. Only a missing one touches the network."""
    try:
        hub = require("huggingface_hub", "hub", f"An {SCHEME} address")
    except MissingExtraError as error:
        raise OSError(str(error)) from error  # which is what programs catch for any download
    uri = hub.parse_hf_uri(address)
    if uri.is_bucket or {"", ".", ".."} & set(f"{uri.id}/{uri.path_in_repo or '_'}".split("/")):
        raise ValueError(f"{address} is not of the form hf://[TYPE/]owner/repo[@revision][/path]")
    entry = _entry(uri)
    try:
        return cached(entry, partial(_download, uri))
    except Exception as error:  # the types depend on the version of the client's HTTP library
        raise OSError(
            f"could not download {address} ({error}).\nTo do it by hand, save it as {entry}\n"
            "ELMO_FAST_CACHE moves the cache, and HF_ENDPOINT names a mirror of the Hub."
        ) from error


def _entry(uri: Any) -> Path:
    """Each address has its own folder, so that part of a repository never passes for the whole."""
    owner = [] if uri.type == "model" else [f"{uri.type}s"]
    place = quote(f"@{uri.revision or 'main'}/{uri.path_in_repo}".rstrip("/"), safe="@")
    parts = *owner, *uri.id.split("/"), place, PurePosixPath(uri.path_in_repo).name or "files"
    return cache_folder().joinpath("hub", *map(portable_name, parts))


def _download(uri: Any, target: Path) -> None:
    from huggingface_hub import HfApi

    api, path = HfApi(endpoint=os.environ.get("HF_ENDPOINT")), uri.path_in_repo
    commit, files = _listing(api.endpoint, uri)
    paths = map(PurePosixPath, files)
    inside = [file for file in paths if file.is_relative_to(path) and ".." not in file.parts]
    needed = list(filter(is_model_file, inside))
    if not any(map(is_weights, needed)):
        needed += filter(is_checkpoint_file, inside)
    names = [path] if path in files else list(map(str, needed))
    if not names:
        raise FileNotFoundError(
            "no model's files are there. For an archive, add its path to the address. "
            f"The repository holds: {', '.join(files[:20])}"
        )
    copy = target.with_name(f"at-{commit[:8]}")  # never mixed with an earlier commit's files
    for name in names:
        api.hf_hub_download(uri.id, name, repo_type=uri.type, revision=commit, local_dir=copy)
    os.replace(copy / path, target)


def _listing(endpoint: str, uri: Any) -> tuple[str, list[str]]:
    """The revision's commit, and the names of its files.

    `HfApi.repo_info` and `snapshot_download` make this same request, but try it only once.
    """
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    url = f"{endpoint}/api/{uri.type}s/{uri.id}/revision/{quote(uri.revision or 'main', safe='')}"
    answer = http_backoff("GET", url, headers=build_hf_headers(), timeout=_TIMEOUT_SECONDS)
    hf_raise_for_status(answer)
    listing = answer.json()
    return listing["sha"], [file["rfilename"] for file in listing["siblings"]]

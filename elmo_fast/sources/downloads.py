"""Files fetched over HTTP into the cache."""

import hashlib
import os
import re
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from elmo_fast import migrations
from elmo_fast.errors import ModelError
from elmo_fast.files import portable_name
from elmo_fast.sources import names
from elmo_fast.sources.cache import cache_folder, cached
from elmo_fast.sources.integrity import check_file


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def fetch(*urls: str) -> list[Path]:
    """The files' places in the cache. Only a missing or damaged file touches the network."""
    wanted = [(_addresses(url), _entry(url)) for url in urls]
    for addresses, entry in wanted:
        try:
            cached(entry, partial(_download, addresses), check_file)
        except (OSError, ModelError) as error:
            missing = ((a[0], e) for a, e in wanted if e == entry or not os.path.exists(e))
            raise OSError(
                f"could not download {addresses[0]} ({error}).\nTo do it by hand, save"
                + "".join(f"\n  {address}\n    as {place}" for address, place in missing)
                + "\nELMO_FAST_CACHE moves the cache, and ELMO_FAST_MIRROR names a mirror of the "
                "released models."
            ) from error
    return [entry for _, entry in wanted]


def _addresses(url: str) -> list[str]:
    """Where to download from. A file that the publisher moved may be at either place."""
    if (path := names.path_in_bucket(url)) is None:
        return [url]
    mirror = os.environ.get("ELMO_FAST_MIRROR")
    base = f"{mirror.rstrip('/')}/" if mirror else url.removesuffix(path)
    return [base + place for place in names.places_in_bucket(path)]


def _entry(url: str) -> Path:
    """The file's place in the cache, which is the same whichever mirror it comes from."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", unquote(urlsplit(url).path).rpartition("/")[2])
    folder = cache_folder() / "urls" / hashlib.sha256(url.encode()).hexdigest()[:16]
    by_url = folder / portable_name(name[-100:].strip(".") or "model")
    released = names.place_in_cache(url)
    return migrations.download_entry(cache_folder() / released, by_url) if released else by_url


def _download(addresses: list[str], path: Path) -> None:
    import requests

    from elmo_fast.sources.transfer import download

    try:
        download(addresses[0], path)
    except requests.HTTPError as error:
        is_absent = error.response is not None and error.response.status_code in (403, 404)
        if not (is_absent and addresses[1:]):
            raise
        _download(addresses[1:], path)

"""Where a model's files are: names, URLs, the Hub, archives and folders. Imports no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from elmo_fast.errors import DamagedFileError
from elmo_fast.sources import archives, cache, downloads, folders, hub
from elmo_fast.sources.formats import ARCHIVE, format_of
from elmo_fast.sources.names import RELEASED
from elmo_fast.sources.names import released_urls as released_urls

NAMES = (*RELEASED, "demo")
SOURCES = "a folder, a weights file, an archive, a URL, hf://owner/repo, or " + ", ".join(NAMES)
DEMO_FOLDER = Path(__file__).parent.parent / "demo"


def local_path(source: str | os.PathLike[str]) -> Path:
    """The path itself, or the download of a URL or an `hf://` address."""
    if isinstance(source, str) and source.startswith(hub.SCHEME):
        return hub.fetch(source)
    if downloads.is_url(source):
        return downloads.fetch(str(source))[0]
    return Path(os.path.expanduser(source))


@contextmanager
def weights_file(path: Path) -> Iterator[Path]:
    """The path itself, or the weights in a folder or, while the block lasts, in an archive.

    A download that the block finds damaged is dropped from the cache.
    """
    try:
        if not path.is_dir() and format_of(path) is ARCHIVE:
            with archives.opened(path) as folder:
                yield folders.find_weights(folder)
        else:
            yield folders.find_weights(path) if path.is_dir() else path
    except DamagedFileError as error:
        if not cache.discard(path):
            raise
        raise DamagedFileError(f"{error}\nThe next run downloads it again") from error

"""ELMo's vectors from the files you have, close to the hardware's limit."""

import importlib
from typing import TYPE_CHECKING

from elmo_fast._version import __version__ as __version__
from elmo_fast.errors import BackendError, ModelError

__all__ = [
    "BackendError",
    "Document",
    "Elmo",
    "ElmoEmbedder",
    "ElmoTokenEmbedder",
    "Encoder",
    "LanguageModel",
    "ModelError",
    "Occurrences",
    "ScalarMix",
    "batch_to_ids",
]
_MODULES = {
    "Document": "text.document",
    "Encoder": "encoder",
    "LanguageModel": "language_model",
    "Occurrences": "occurrences",
}

if TYPE_CHECKING:
    from elmo_fast.compat import Elmo, ElmoEmbedder, ElmoTokenEmbedder, ScalarMix, batch_to_ids
    from elmo_fast.encoder import Encoder
    from elmo_fast.language_model import LanguageModel
    from elmo_fast.occurrences import Occurrences
    from elmo_fast.text.document import Document
else:

    def __getattr__(name: str) -> object:
        """These need torch, which takes seconds to import, so each comes on first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _MODULES.get(name, "compat")
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

"""ELMo's vectors from the files you have, close to the hardware's limit."""

from elmo_fast._version import __version__ as __version__
from elmo_fast.compat import Elmo, ElmoEmbedder, ElmoTokenEmbedder, ScalarMix, batch_to_ids
from elmo_fast.encoder import Encoder
from elmo_fast.errors import BackendError, ModelError

__all__ = [
    "BackendError",
    "Elmo",
    "ElmoEmbedder",
    "ElmoTokenEmbedder",
    "Encoder",
    "ModelError",
    "ScalarMix",
    "batch_to_ids",
]

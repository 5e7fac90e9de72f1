"""All that lies between tokens and a back end, written once for every front end."""

from elmo_fast.engine.engine import DEFAULT_CACHE_BYTES, Engine, Sentences
from elmo_fast.engine.layers import Layers, LayerSelection

__all__ = ["DEFAULT_CACHE_BYTES", "Engine", "LayerSelection", "Layers", "Sentences"]

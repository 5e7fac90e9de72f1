"""The one pipeline behind every front end: records in, blocks of vectors out."""

from elmo_fast.engine.batches import Sentences
from elmo_fast.engine.blocks import Block
from elmo_fast.engine.engine import Engine
from elmo_fast.engine.layers import Layers, LayerSelection
from elmo_fast.engine.request import Record, Request

__all__ = ["Block", "Engine", "LayerSelection", "Layers", "Record", "Request", "Sentences"]

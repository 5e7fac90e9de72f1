"""Puts these classes under AllenNLP's module names, for programs that import them from there."""

import importlib
import logging
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from elmo_fast.compat.modules.bilm import _ElmoBiLm
from elmo_fast.compat.modules.cell import LstmCellWithProjection
from elmo_fast.compat.modules.character_encoder import Highway, _ElmoCharacterEncoder
from elmo_fast.compat.modules.characters import ELMoCharacterMapper, batch_to_ids
from elmo_fast.compat.modules.elmo import Elmo, ElmoTokenEmbedder, remove_sentence_boundaries
from elmo_fast.compat.modules.embedder import DEFAULT_BATCH_SIZE, ElmoEmbedder
from elmo_fast.compat.modules.lstm import ElmoLstm
from elmo_fast.compat.modules.parameters import DEFAULT_OPTIONS_FILE, DEFAULT_WEIGHT_FILE
from elmo_fast.compat.modules.scalar_mix import ScalarMix

_logger = logging.getLogger(__name__)


class ELMoTokenCharactersIndexer:
    """Only a name: an `ElmoEmbedder` that AllenNLP pickled holds one, and never uses it."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("indexers need AllenNLP's framework; use batch_to_ids")


_BILM = Elmo, _ElmoBiLm, _ElmoCharacterEncoder, batch_to_ids, ElmoLstm
_SPELLING = ELMoCharacterMapper, ELMoTokenCharactersIndexer
# Parents come before their children.
_MODULES: dict[str, tuple[Any, ...]] = {
    "allennlp": (),
    "allennlp.commands": (),
    "allennlp.commands.elmo": (ElmoEmbedder, _ElmoBiLm, batch_to_ids, remove_sentence_boundaries),
    "allennlp.data": (),
    "allennlp.data.token_indexers": (ELMoTokenCharactersIndexer,),
    "allennlp.data.token_indexers.elmo_indexer": _SPELLING,
    "allennlp.modules": (Elmo, Highway, ScalarMix),
    "allennlp.modules.elmo": (*_BILM, *_SPELLING, Highway, ScalarMix, remove_sentence_boundaries),
    "allennlp.modules.elmo_lstm": (ElmoLstm, LstmCellWithProjection),
    "allennlp.modules.highway": (Highway,),
    "allennlp.modules.lstm_cell_with_projection": (LstmCellWithProjection,),
    "allennlp.modules.scalar_mix": (ScalarMix,),
    "allennlp.modules.token_embedders": (ElmoTokenEmbedder,),
    "allennlp.modules.token_embedders.elmo_token_embedder": (Elmo, ElmoTokenEmbedder),
    "allennlp.nn": (),
    "allennlp.nn.util": (remove_sentence_boundaries,),
}
# A working AllenNLP keeps the rest, which its framework registers or uses for other models.
_ALWAYS_REPLACED = (*_BILM, ElmoEmbedder)


def install_as_allennlp() -> None:
    """From now on, in this process, AllenNLP's ELMo modules hold elmo_fast's classes.

    Call it before the imports that are to find them. Nothing is written to disk. Where AllenNLP is
    installed, all else in it that imports stays as it is.
    """
    for name, members in _MODULES.items():
        module = _module(name)
        if "." in name:
            parent, _, child = name.rpartition(".")
            setattr(sys.modules[parent], child, module)
        for member in members:
            if member in _ALWAYS_REPLACED or not hasattr(module, member.__name__):
                setattr(module, member.__name__, member)
    vars(sys.modules["allennlp.commands.elmo"]).update(
        DEFAULT_OPTIONS_FILE=DEFAULT_OPTIONS_FILE,
        DEFAULT_WEIGHT_FILE=DEFAULT_WEIGHT_FILE,
        DEFAULT_BATCH_SIZE=DEFAULT_BATCH_SIZE,
    )


def _module(name: str) -> ModuleType:
    """AllenNLP's own if it imports, or else an empty package."""
    try:
        return importlib.import_module(name)
    except Exception as error:  # an old AllenNLP fails in many ways on today's libraries
        if not (isinstance(error, ModuleNotFoundError) and error.name == name):
            _logger.warning("%s does not import (%r), so only its ELMo names work", name, error)
    spec = ModuleSpec(name, None, origin="elmo_fast's ELMo classes", is_package=True)
    sys.modules[name] = module_from_spec(spec)
    return sys.modules[name]

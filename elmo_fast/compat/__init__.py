"""AllenNLP's ELMo classes, with their arguments, module tree and state-dict names.

`modules` holds the classes, and `runtime` runs their calls.
"""

import sys

from elmo_fast.compat.as_allennlp import install_as_allennlp
from elmo_fast.compat.modules.bilm import _ElmoBiLm
from elmo_fast.compat.modules.character_encoder import _ElmoCharacterEncoder
from elmo_fast.compat.modules.characters import ELMoCharacterMapper, batch_to_ids
from elmo_fast.compat.modules.elmo import Elmo, ElmoTokenEmbedder, remove_sentence_boundaries
from elmo_fast.compat.modules.embedder import ElmoEmbedder
from elmo_fast.compat.modules.lstm import ElmoLstm
from elmo_fast.compat.modules.parameters import DEFAULT_OPTIONS_FILE, DEFAULT_WEIGHT_FILE
from elmo_fast.compat.modules.scalar_mix import ScalarMix
from elmo_fast.migrations import former_modules

sys.modules.update(former_modules())

__all__ = [
    "DEFAULT_OPTIONS_FILE",
    "DEFAULT_WEIGHT_FILE",
    "ELMoCharacterMapper",
    "Elmo",
    "ElmoEmbedder",
    "ElmoLstm",
    "ElmoTokenEmbedder",
    "ScalarMix",
    "_ElmoBiLm",
    "_ElmoCharacterEncoder",
    "batch_to_ids",
    "install_as_allennlp",
    "remove_sentence_boundaries",
]

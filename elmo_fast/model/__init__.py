"""What an ELMo model is: its config, weights and vocabulary, and the reference maths."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # so that a command's help can read `config` without importing torch
    from elmo_fast.model.config import Config
    from elmo_fast.model.softmax import Softmax
    from elmo_fast.model.vocabulary import Vocabulary
    from elmo_fast.model.weights import Weights


@dataclass(frozen=True)
class LearnedMix:
    """A weighted sum of the layers, as a task model or a Hub module learned it."""

    name: str  # what tells it from the model's other mixes, such as "0" or "elmo_2.0"
    weights: tuple[float, ...]  # one for each layer: gamma times the softmax of the parameters
    layer_norm: bool | None  # whether each layer was normalised first; None if nothing records it


@dataclass(frozen=True)
class Model:
    """What every loader returns. No trace of the file format is left in it."""

    config: Config
    weights: Weights
    vocabulary: Vocabulary
    files: tuple[Path, ...] = field(default=(), compare=False)  # the local ones that loading read
    softmax: Softmax | None = None  # loaded only when it is asked for
    sentence_markers: bool = True  # whether the model's own program added <S> and </S>
    tokenizer: str | None = None  # the name of what split its training text, where that is known
    language: str | None = None  # of that tokenizer, if it takes one
    mixes: tuple[LearnedMix, ...] = ()
    # Whether training always carried the LSTM's state from one sentence to the next, as bilm-tf's
    # did. Such a model never saw the zero state, and predicts better from a warm one.
    carried_state: bool = False

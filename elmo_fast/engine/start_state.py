"""The one state from which an `Encoder` reads every sentence."""

from collections.abc import Sequence

from elmo_fast.backends.base import State
from elmo_fast.engine.engine import Engine
from elmo_fast.engine.layers import LayerSelection
from elmo_fast.model.vocabulary import Vocabulary

# Frozen: changing one token would change every vector that `warm_up=True` gives.
WARM_UP_TEXT = (
    "The river had risen during the night , and by morning the lower road was closed .",
    "She asked whether the results could be checked again before the meeting on Friday .",
    "Most of the cost comes from moving the data , not from working on it .",
    "It was a small shop , but people came from other towns to buy their bread there .",
)


def start_state(engine: Engine, vocabulary: Vocabulary, warm_up: Sequence[Sequence[str]]) -> State:
    """The state after the `warm_up` sentences and then a sentence's first marker.

    That marker's step is the same for every sentence, so it is taken once, here. The last marker
    changes no token's vector, so sentences then run with neither.
    """
    opening, closing = vocabulary.markers
    token_layer = LayerSelection(((0,),))

    def after(tokens: Sequence[str], state: State) -> State:
        return engine.run_carrying(engine.read_text([tokens], vocabulary), token_layer, state)[1]

    state = engine.zero_state()
    for sentence in warm_up:
        state = after([opening, *sentence, closing], state)
    opened, backward = after([opening], state), after([closing], state)
    opened.hidden[:, 1], opened.cell[:, 1] = backward.hidden[:, 1], backward.cell[:, 1]
    engine.cache.clear()
    return opened

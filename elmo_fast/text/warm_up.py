"""The warm-up text: an `Encoder` can start every sentence from the state that this leaves."""

from collections.abc import Iterable

from elmo_fast.text.sentences import Sentence, Tokenizer, tokenized

# Never edit this. One changed token would change every vector that `warm_up=True` gives.
WARM_UP_TEXT = (
    "The river had risen during the night , and by morning the lower road was closed .",
    "She asked whether the results could be checked again before the meeting on Friday .",
    "Most of the cost comes from moving the data , not from working on it .",
    "It was a small shop , but people came from other towns to buy their bread there .",
)


def warm_up_sentences(
    warm_up: bool | Iterable[Sentence] | None, tokenizer: Tokenizer | None = None
) -> list[list[str]]:
    if warm_up is None or isinstance(warm_up, bool):
        return tokenized(WARM_UP_TEXT if warm_up else [], None)
    if not isinstance(warm_up, Iterable):
        raise TypeError(f"warm_up is {warm_up!r}; expected True, or sentences")
    return tokenized([warm_up] if isinstance(warm_up, str) else warm_up, tokenizer)

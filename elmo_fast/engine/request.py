"""What the engine takes: records, and one description of what is wanted of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from elmo_fast.engine.layers import LayerSelection
from elmo_fast.text.sentences import Sentence, Tokenizer


class Record(NamedTuple):
    """Sentences that are each read alone, but have one result between them.

    Attributes:
        payload: the caller's own. The engine does not look at it, and hands it back in the block.
        sentences: at least one, which may be empty.
        characters: the other text that the payload holds. It counts towards the bound on reading
            ahead.
        keep: the places, among all the record's tokens, of those whose vectors are wanted. Either
            every record of a call has some, or all the tokens are wanted.
    """

    payload: Any
    sentences: Sequence[Sentence]
    characters: int = 0
    keep: Sequence[int] | None = None


class Request(NamedTuple):
    """The steps are taken in this order: layers, pooling, normalising, rounding to `dtype`.

    Attributes:
        pooling: "mean" or "max", over a record's tokens.
        normalize: scale each vector to length 1.
        tokenizer: splits the sentences that are strings.
        on_device: leave the values in the back end's own arrays, not in numpy's.
        shared_bytes: fill each block's `copies`, and leave its values on the device. Neighbouring
            copies share an allocation of up to so many bytes.
        block_tokens: the most in a block, if blocks are to be smaller than memory allows.
        read_first: read all the records before any work is done, unless a GPU would idle.
    """

    layers: LayerSelection
    pooling: str | None = None
    normalize: bool = False
    dtype: str = "float32"
    tokenizer: Tokenizer = str.split
    on_device: bool = False
    shared_bytes: int | None = None
    block_tokens: int | None = None
    read_first: bool = False


def sentence_counts(records: Sequence[Record | Sentence]) -> list[int]:
    return [len(record.sentences) if type(record) is Record else 1 for record in records]

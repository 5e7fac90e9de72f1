"""Turns what a caller gives as a sentence into a list of tokens, or says why it cannot."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, TypeAlias

from elmo_fast.text.quotes import plain_quotes

Sentence: TypeAlias = str | Sequence[str]
Tokenizer: TypeAlias = Callable[[str], Sequence[str]]

# What people fill a batch's shorter sentences with. TF-Hub's module asked for empty strings.
PADDING = frozenset(["", "<pad>", "<PAD>", "[PAD]", "__PAD__", "--PAD--", "@@PADDING@@"])


def is_one_sentence(value: object) -> bool:
    """True for a lone string, or a spaCy `Doc` or `Span`, which is no list of sentences."""
    return isinstance(value, str) or is_from_spacy(type(value))


def numbered(sentences: Iterable[Sentence]) -> Iterator[tuple[int, Sentence]]:
    if isinstance(sentences, bytes | Mapping | Set):
        raise TypeError(f"sentences is {type(sentences).__name__}; expected a list of sentences")
    return enumerate(sentences)


def tokenized(sentences: Iterable[Sentence], tokenizer: Tokenizer | None) -> list[list[str]]:
    """Each sentence's tokens. Unlike `tokens_of`, this lets padding through, as AllenNLP does."""
    return [
        listed_tokens(sentence, number, tokenizer)[0] for number, sentence in numbered(sentences)
    ]


def is_missing(value: object) -> bool:
    """None, NaN or pandas' NA, as an empty cell comes from a table."""
    return (
        value is None
        or type(value).__name__ == "NAType"
        or (isinstance(value, float) and value != value)
    )


def tokens_of(sentence: Any, number: int, tokenizer: Tokenizer | None) -> tuple[list[str], int]:
    """The sentence's tokens, and how many characters they have. Padding is refused."""
    listed = listed_tokens(sentence, number, tokenizer)
    if not isinstance(sentence, str) and (padding := padding_of(listed[0])) is not None:
        raise padding_error(number, listed[0], padding)
    return listed


def padding_of(tokens: Sequence[str]) -> str | None:
    """One empty token may be a blank word in a CoNLL file. Two at either end are padding."""
    if len(tokens) > 1 and (tokens[-1] in PADDING or tokens[0] in PADDING):
        return next((p[0] for p in (tokens[:2], tokens[-2:]) if PADDING.issuperset(p)), None)
    return None


def whitespace_tokens(sentence: Any) -> list[int]:
    """Their places, in a spaCy `Doc` or `Span`. The model never reads them."""
    if not is_from_spacy(type(sentence)):
        return []
    return [place for place, token in enumerate(sentence) if token.is_space]


def padding_error(number: int, tokens: Sequence[str], padding: str) -> ValueError:
    shown = repr(list(map(str, tokens[:20])))[:80]
    return ValueError(
        f"sentence {number} is padded with {str(padding)!r}: {shown}. The model would read the "
        "padding as words, which changes the vectors of the real ones. "
        "Pass each sentence at its own length"
    )


def is_from_spacy(kind: type) -> bool:
    """A `Doc` or a `Span` is told by its attributes, so that spaCy is never imported."""
    return hasattr(kind, "text_with_ws") and hasattr(kind, "ents")


def listed_tokens(sentence: Any, number: int, tokenizer: Tokenizer | None) -> tuple[list[str], int]:
    """`tokens_of`, without its refusal of padding."""
    if isinstance(sentence, str):
        sentence = (tokenizer or str.split)(sentence)
    if type(sentence) is not list and is_from_spacy(type(sentence)):
        sentence = [plain_quotes(token.text) for token in sentence if not token.is_space]
    if type(sentence) is not list and (
        isinstance(sentence, str | bytes | Mapping | Set) or not isinstance(sentence, Iterable)
    ):
        raise TypeError(
            f"sentence {number} is {type(sentence).__name__} ({sentence!r:.40}); "
            "expected a string or a list of tokens, and a list of tokens from a tokenizer"
            + ". If it is a missing value, put '' in its place"
            * is_missing(sentence)
        )
    tokens = list(sentence)  # a lazy source may reuse its list
    try:
        return tokens, len("".join(tokens))  # also the quickest check that all are strings
    except TypeError:
        position, token = next((i, t) for i, t in enumerate(tokens) if not isinstance(t, str))
        raise TypeError(
            f"sentence {number}, position {position}: "
            f"a token must be a string, not {type(token).__name__} ({token!r:.40})"
        ) from None

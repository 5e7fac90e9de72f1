"""The named tokenizers, and the choice among them."""

import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from elmo_fast.text import numbering, words
from elmo_fast.text.libraries import LIBRARIES, library_of, load_library_tokenizer
from elmo_fast.text.scripts import UNSPACED_LANGUAGES, is_split_into_words
from elmo_fast.text.sentences import Tokenizer

TOKENIZERS = ("whitespace", "words", "protein", "chars", "moses", "spacy", "jieba")
TOKENIZERS_WITH_LANGUAGE = ("moses", "spacy")

# Alignments write a gap as "-" or ".". Only ASCII is put in upper case, as "ß" would become two.
_RESIDUES = str.maketrans(string.ascii_lowercase, string.ascii_uppercase, "-.")


@dataclass(frozen=True)
class NamedTokenizer:
    """A tokenizer that pickles and compares as its fields. Its library is loaded on first use.

    With `keeps_split_text`, a string that is already split is only cut at its spaces.
    """

    name: str
    language: str = "en"
    keeps_split_text: bool = False

    def __call__(self, text: str) -> list[str]:
        if self.keeps_split_text and self.is_split(text):
            return text.split()
        return _load(self.name, self.language)(text)

    @property
    def is_for_prose(self) -> bool:
        """False if its text has no spaces between words, so that `str.split` is of no use."""
        if self.name == "spacy":
            return self.language not in UNSPACED_LANGUAGES
        return self.name in ("words", "moses")

    def is_split(self, text: str) -> bool:
        return words.count_if_split(text) >= 0 if self.is_for_prose else is_split_into_words(text)


def make_tokenizer(name: str, language: str | None = None) -> Tokenizer:
    """The tokenizer of that name, for English by default. "whitespace" is `str.split` itself."""
    tokenizer = _named(name, language)
    if isinstance(tokenizer, NamedTokenizer) and name in LIBRARIES:
        # A missing library or an unknown language is reported now, and not at the first sentence.
        library_of(name)
        _load(name, tokenizer.language)
    return tokenizer


def choose_tokenizer(
    stated: str | Tokenizer | None,
    language: str | None = None,
    model_tokenizer: str | None = None,
    model_language: str | None = None,
    pooled: bool = False,
) -> Tokenizer:
    """The tokenizer for one kind of result.

    Args:
        stated: the user's choice, a name or a function, which always wins. None if there is none.
        language: the user's choice, or None for the model's language, or else English.
        model_tokenizer: how the model's training text was split, if that is known.
        pooled: whether a result stands for a whole sentence. If there is one for each token,
            prose is split at spaces, since callers line the results up with `str.split()`.
    """
    language = language or model_language
    if isinstance(stated, str):
        return make_tokenizer(stated, language)
    if stated is not None:
        if not callable(stated):
            raise TypeError(
                f"tokenizer is {stated!r}; expected a function of a string, "
                f"or one of {', '.join(TOKENIZERS)}"
            )
        return stated
    # A library is not loaded here, so that text which is already split needs none.
    own = _named(model_tokenizer or "words", language, keeps_split_text=True)
    return str.split if isinstance(own, NamedTokenizer) and own.is_for_prose and not pooled else own


def counter_of(tokenizer: Tokenizer | None) -> Callable[[str], int]:
    """A quick function that gives a string's number of tokens, or -1 to say "call the tokenizer".

    It gives a number only where the tokenizer would give exactly `text.split()`.
    """
    if tokenizer is None or tokenizer is str.split:
        return numbering.count_tokens
    if isinstance(tokenizer, NamedTokenizer) and (
        tokenizer.name == "words" or (tokenizer.keeps_split_text and tokenizer.is_for_prose)
    ):
        return words.count_if_split
    return lambda _: -1


def name_of(tokenizer: Tokenizer) -> str:
    """Its name for a job's record, without its language: "words", or "spacy unless split"."""
    if isinstance(tokenizer, NamedTokenizer):
        return tokenizer.name + " unless split" * tokenizer.keeps_split_text
    if tokenizer is str.split:
        return "whitespace"
    return getattr(tokenizer, "__qualname__", type(tokenizer).__qualname__)


def residues(sequence: str) -> str:
    """A protein's residues in upper case, without spaces, gaps or the "*" that marks its end."""
    return "".join(sequence.split()).translate(_RESIDUES).rstrip("*")


def _named(name: str, language: str | None, keeps_split_text: bool = False) -> Tokenizer:
    if name not in TOKENIZERS:
        raise ValueError(f"there is no tokenizer {name!r}; choose from {', '.join(TOKENIZERS)}")
    if name == "whitespace":
        return str.split
    language = (language or "en") if name in TOKENIZERS_WITH_LANGUAGE else ""
    # Only a library could spoil split text. Our own tokenizers give the same tokens again.
    return NamedTokenizer(name, language, keeps_split_text and name in LIBRARIES)


@cache
def _load(name: str, language: str) -> Callable[[str], list[str]]:
    if name == "words":
        return words.split_words
    if name == "protein":
        return lambda text: list(residues(text))
    if name == "chars":
        return lambda text: list("".join(text.split()))
    return load_library_tokenizer(name, language)

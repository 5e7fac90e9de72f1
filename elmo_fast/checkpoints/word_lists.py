"""The lists of words that come with models, and what they tell of how a model's text is split."""

import gzip
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from elmo_fast.checkpoints.reading import reading
from elmo_fast.decoding import HEAD_BYTES, DecodingError, decode_blocks
from elmo_fast.errors import ModelError
from elmo_fast.model import Model
from elmo_fast.model.dictionary_vocabulary import DictionaryVocabulary
from elmo_fast.model.softmax import OPENING
from elmo_fast.sources.folders import options_beside, vocabularies_beside
from elmo_fast.sources.formats import BILM_TF, TENSORFLOW, format_of, read_head

_NOT_A_WORD = "!!!MAXTERMID"  # bilm-tf skips this line
_SAMPLE_WORDS = 1_000  # lists begin with their commonest words
_SPECIAL_WORD = re.compile(r"</?[A-Za-z]+>")
_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3041-\u30fa]")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a list of words or a dictionary, which may be compressed with gzip."""
    is_compressed = read_head(path).startswith(b"\x1f\x8b")
    with path.open("rb") as file, reading(path, "text"):
        content: Any = gzip.GzipFile(fileobj=file) if is_compressed else file
        stream = io.BufferedReader(content, HEAD_BYTES)
        try:
            # Words from the web may begin with U+FEFF, and must stay apart from those that do not.
            for block in decode_blocks(stream, "utf-8", keep_inner_marks=True):
                yield from block.removesuffix("\n").split("\n")
        except DecodingError as error:
            raise ModelError(f"not UTF-8 text ({error})") from error


def read_words(path: Path, most: int) -> list[str]:
    """The first so many words of a vocabulary of bilm-tf's, which has one on each line."""
    words = (word for line in read_lines(path) if (word := line.strip()) != _NOT_A_WORD)
    return list(islice(words, most))


def with_likely_tokenizer(model: Model, weights: Path) -> Model:
    """Ask the model's own dictionary, or else the vocabulary that bilm-tf left beside `weights`."""
    if isinstance(own := model.vocabulary, DictionaryVocabulary):
        entries = own.words or own.characters
        sample = sorted(entries, key=entries.__getitem__)[:_SAMPLE_WORDS]
        return replace(model, tokenizer=tokenizer_for(sample, are_words=bool(own.words)))
    found = set()
    with suppress(ModelError, OSError):  # the vectors need none of these files
        # Beside any other format, or among several models, a vocabulary may be another model's.
        if format_of(weights) in (BILM_TF, TENSORFLOW) and len(options_beside(weights)) == 1:
            lists = [read_words(path, _SAMPLE_WORDS) for path in vocabularies_beside(weights)]
            found = {tokenizer_for(words) for words in lists if OPENING in words}
    return replace(model, tokenizer=found.pop()) if len(found) == 1 else model


def tokenizer_for(entries: Sequence[str], are_words: bool = True) -> str | None:
    """The tokenizer that gives such words. None for any text that is written with spaces."""
    entries = [entry for entry in entries if entry and not _SPECIAL_WORD.fullmatch(entry)]
    if are_words and set(map(len, entries)) == {1}:
        return "protein" if re.fullmatch(r"[A-Z*.-]+", "".join(entries)) else "chars"
    han, kana = (sum(1 for entry in entries if script.search(entry)) for script in (_HAN, _KANA))
    # Japanese is largely Han too, but far more than one entry in twenty has kana.
    return "jieba" if han > len(entries) / 2 and kana < len(entries) / 20 else None

"""The one check at the entrance: is this input what it was taken for?

Each kind of input that would give meaningless vectors has a row in a table below. The verdict
depends on the first records of one input alone, and most of them have to agree.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, Sized
from itertools import islice
from typing import Any, NamedTuple

from elmo_fast.text import file_kinds, scripts
from elmo_fast.text.file_kinds import TAG, most_match
from elmo_fast.text.sentences import PADDING, Tokenizer, padding_error
from elmo_fast.text.sequences import is_sequence
from elmo_fast.text.tokenizers import NamedTokenizer

SAMPLE = 64  # how many records are looked at
_MOST_CHARACTERS = 400  # of each string
_MOST_LINE_CHARACTERS = 20_000  # a table's row is read further, to count its cells
_MOST_TOKENS = 40

_Record = str | list[str]


class _Kind(NamedTuple):
    find: Callable[[list[Any]], Any]  # takes the records, and gives one that shows the kind
    problem: str
    fix: str  # "--tokenizer NAME" becomes the keyword outside the command
    split_by: tuple[str, ...] = ()  # the tokenizers under which such strings are fine


def _most(test: Callable[[Any], object]) -> Callable[[list[_Record]], _Record | None]:
    def find(records: list[_Record]) -> _Record | None:
        found = list(filter(test, records))
        # One odd record beside one ordinary record is let through. Two beside two are not.
        is_enough = 2 * len(found) >= len(records) and len(found) >= min(2, len(records))
        return found[0] if is_enough else None

    return find


def _words(record: _Record) -> list[str]:
    return record.split() if isinstance(record, str) else record


def _is_protein(record: _Record) -> bool:
    """It may be broken into lines, or into blocks of ten."""
    words = _words(record)
    if len(words) > 1 and not all(len(word) == len(words[0]) >= 10 for word in words[:-1]):
        return False
    return is_sequence(words[0]) or (len(words) > 2 and is_sequence("".join(words)))


def _is_unspaced(record: _Record) -> bool:
    return scripts.has_unsplit_phrases(_words(record))


def _is_chinese(record: _Record) -> bool:
    return _is_unspaced(record) and scripts.is_chinese("".join(record))


def _matches(pattern: str) -> Callable[[_Record], object]:
    match = re.compile(pattern).match
    return lambda record: isinstance(record, str) and match(record)


def _has_sentences_as_tokens(record: _Record) -> bool:
    """A name such as "New York" may be one token."""
    if isinstance(record, str):
        return False
    sentences = [
        words
        for words in map(str.split, record)
        if len(words) > 3 or (len(words) > 1 and _SENTENCE_END.fullmatch(words[-1]))
    ]
    return 2 * len(sentences) > len(record)


def _flat_words(records: list[_Record]) -> list[_Record] | None:
    """The words of running text, each given as a sentence. A list of words has no stop to end it.

    The end of a longer text is not in the sample, but its words repeat, which a list's do not.
    """
    if not all(isinstance(record, str) and len(record.split()) == 1 for record in records):
        return None
    words = [word for word in map(str, records) if word[0].isalpha()]
    if len(records) < SAMPLE and records[-1] in _STOPS:
        return records if words else None
    has_marks = any(record in _STOPS or record == "," for record in records)
    return records if has_marks and len(set(words)) < len(words) > SAMPLE // 4 else None


_STOPS = (".", "!", "?", "\u3002")
_SENTENCE_END = re.compile(r"[a-z]*[.!?]")

_AS_IT_IS = "or --tokenizer whitespace if it is meant as it is"
_UNSPLIT_KINDS = (
    _Kind(
        _most(_is_protein),
        "looks like a protein or DNA sequence, and would be read as one word",
        f"Pass --tokenizer protein, with a model of proteins, {_AS_IT_IS}",
        ("protein", "chars"),
    ),
    _Kind(
        _most(_is_chinese),
        "is Chinese with no spaces between its words",
        f"Pass --tokenizer jieba, {_AS_IT_IS}",
        ("jieba", "spacy", "chars"),
    ),
    _Kind(
        _most(_is_unspaced),
        "has no spaces between its words",
        f"Pass --tokenizer spacy with its language, {_AS_IT_IS}",
        ("jieba", "spacy", "chars"),
    ),
    _Kind(
        _most(_matches(r"""[\[(]+u?(['"]).*?\1(?:,? u?['"]|,['"]|,?[\])]+$)""")),
        "is a list that was printed as text",
        f"Pass the tokens themselves, or join them with spaces; {_AS_IT_IS}",
    ),
    _Kind(
        _most(_matches(r"""b(['"]).*\1$""")),
        "is bytes that were printed as text",
        f"Decode the bytes, {_AS_IT_IS}",
    ),
    _Kind(
        _most(_has_sentences_as_tokens),
        "is a list of tokens in which a token is a whole sentence",
        f"Pass each sentence as a string of its own, {_AS_IT_IS}",
    ),
    _Kind(
        _flat_words,
        "looks like the words of one text, and each would be read as a sentence",
        f"Pass the words of a sentence together, in a list or on one line, {_AS_IT_IS}",
    ),
)
_NO_PROTEIN = _Kind(
    _most(_matches(r"[A-Za-z\s.*-]*[^A-Za-z\s.*-]|\S*(?: [a-z]{1,9}\b){2}(?<! .)")),
    "is not a sequence of residues, and the model reads proteins",
    "Pass the sequences alone, or --tokenizer protein if it is meant as it is",
)

_AS_TEXT = "or pass --format text if it is meant as it is"
_FILE_KINDS = (
    _Kind(file_kinds.conllu, "looks like CoNLL-U", "Pass --format conllu"),
    _Kind(file_kinds.fasta, "looks like the start of FASTA", "Pass --format fasta"),
    _Kind(file_kinds.json, "looks like JSON", "Pass --format json or --format jsonl"),
    _Kind(most_match(r"(?:.*\s)?__label__\S"), "has a fastText label", "Remove the labels"),
    _Kind(
        most_match(r"\(+ ?\(?[A-Z\d$=-]+(?: \([A-Z\d$=-]+ |$)"),
        "looks like a bracketed tree",
        "Take the words out of the trees",
    ),
    _Kind(file_kinds.conll, "looks like CoNLL, a word and its tags", "Pass --format conll"),
    _Kind(
        file_kinds.tab_separated,
        "looks like a table's row",
        "Pass --format tsv and --column, or --format conll if each line is a word",
    ),
    *(
        _Kind(file_kinds.separated_by(mark), "looks like a table's row", "Pass --format csv")
        for mark in ",;|"
    ),
    _Kind(most_match(rf"(?:\S+[/_|]{TAG} ){{2}}"), "has a tag on each word", "Remove the tags"),
    _Kind(
        lambda lines: most_match(r"(?i)<(?:\?xml |!doctype |html\b)")(lines[:1]),
        "looks like the start of XML or HTML",
        "Take the text out of the markup",
    ),
)

# A string that starts with a short word, and has no letter of an unspaced script, is of no kind.
_is_plainly_prose = re.compile(
    r"""(?![\[(b]+u?['"])(?:\S{1,7}|[A-Z]?[a-z]{7,10}\S?) [^\u0e00-\u17ff\u3041-\u9fff]+"""
).fullmatch


def check_text(
    sample: Sequence[Any],
    tokenizer: Tokenizer | None,
    *,
    tokenizer_stated: bool,
    command: bool = False,
    format_stated: bool = True,
) -> None:
    """Raises `ValueError` if the input is not what it was taken for.

    Args:
        sample: the first `SAMPLE` records of one input, each a string or a list of tokens.
            Anything else is passed over, and left for the engine to refuse.
        tokenizer: what will split the strings.
        tokenizer_stated: the user chose the tokenizer, so its tokens are trusted.
        command: name the fix as a flag, and not as a keyword.
        format_stated: False for the lines of a file that was only assumed to be plain text.
    """
    if not format_stated:
        lines = [line[:_MOST_LINE_CHARACTERS] for line in sample[:SAMPLE] if isinstance(line, str)]
        lines = list(filter(None, map(str.strip, lines)))
        for kind in _FILE_KINDS if lines else ():
            if line := kind.find(lines):
                raise ValueError(
                    f"the input was read as plain text, but {_shown(line)} {kind.problem}. "
                    f"{kind.fix}, {_AS_TEXT}"
                )
    if not command and len(sample) > 1 and not isinstance(sample[0], str):
        _check_padding(sample[:SAMPLE])
    if tokenizer_stated:
        return
    # spaCy splits unspaced scripts only in their own languages.
    name = (
        tokenizer.name if type(tokenizer) is NamedTokenizer and not tokenizer.is_for_prose else ""
    )
    if name != "protein" and _is_mostly_prose(sample):
        return
    records = list(filter(None, map(_start_of, sample[:SAMPLE])))
    for kind in (*_UNSPLIT_KINDS, *[_NO_PROTEIN] * (name == "protein")) if records else ():
        record = kind.find(records)
        if record and not (isinstance(record, str) and name in kind.split_by):
            fix = kind.fix if command else re.sub(r"--tokenizer (\w+)", r"tokenizer='\1'", kind.fix)
            raise ValueError(f"{_shown(record)} {kind.problem}. {fix}")


def _is_mostly_prose(sample: Sequence[Any]) -> bool:
    """A shortcut for ordinary input, since the check runs on every call."""
    wanted = min(len(sample), SAMPLE) // 2 + 1
    for record in sample[:SAMPLE]:
        if type(record) is list and len(record) > 1 and type(first := record[0]) is str:
            wanted -= len(first) < 8 and first.isascii() and " " not in first
        elif isinstance(record, str):
            wanted -= _is_plainly_prose(record, 0, _MOST_CHARACTERS) is not None
        if not wanted:
            return True
    return False


def _check_padding(sample: Sequence[Any]) -> None:
    """`tokens_of` refuses two padding tokens. One is enough in sentences that are all as long."""
    if all(type(row) is list and len(row) == len(sample[0]) > 1 for row in sample):
        for row in sample:
            if isinstance(row[-1], str) and row[-1] in PADDING:
                raise padding_error(sample.index(row), row, row[-1])


def _start_of(record: Any) -> _Record:
    """A bounded copy of the record, or nothing if it is no sentence or can be read only once."""
    if isinstance(record, str):
        return record[:_MOST_CHARACTERS].strip()
    if (
        isinstance(record, Mapping | Set)
        or not isinstance(record, Sized)
        or not getattr(record, "ndim", 1)
    ):
        return ""
    tokens = islice(record, _MOST_TOKENS) if isinstance(record, Iterable) else ()
    return [token[:_MOST_CHARACTERS] for token in tokens if isinstance(token, str) and token]


def _shown(record: _Record) -> str:
    text = repr(record)
    return text if len(text) <= 70 else text[:67] + "..."

"""The one check at the entrance: is this input what it was taken for?

Each kind of input that would give meaningless vectors has a row in a table below. The verdict
depends on the first records of one input alone, and most of them have to agree.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from elmo_fast.text import file_kinds, scripts
from elmo_fast.text.file_kinds import TAG, most_match
from elmo_fast.text.sentences import PADDING, Tokenizer, padding_error
from elmo_fast.text.sequences import are_peptides, is_sequence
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
    command_fix: str = ""  # where the command's differs by more than that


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
    """It may have a header, and be broken into lines or into blocks of ten."""
    words = _words(record)
    return 2 * sum(map(len, filter(is_sequence, words))) > sum(map(len, words))


def _proteins(records: list[_Record]) -> _Record | None:
    if all(isinstance(record, str) for record in records) and are_peptides(list(map(str, records))):
        return records[0]
    return _most(_is_protein)(records)


def _flat_residues(records: list[_Record]) -> list[_Record] | None:
    """The alphabet, with each letter once, is not refused."""
    are_letters = all(isinstance(record, str) and len(record) == 1 for record in records)
    return records if are_letters and len(set(records)) < len(records) else None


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
        _proteins,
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
        f"Split it first, or pass --tokenizer spacy with its language (ja or th), {_AS_IT_IS}",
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
        f"Pass the words of a sentence together, as in [words], {_AS_IT_IS}",
        command_fix=f"Pass --format conll, or --sentence-column for a table, {_AS_IT_IS}",
    ),
)
_KINDS_FOR_PROTEIN_MODELS = (
    _Kind(
        # Any other character, or two short words in a row, shows a header or prose.
        _most(_matches(r"[A-Za-z\s.*-]*[^A-Za-z\s.*-]|\S*(?: [a-z]{1,9}\b){2}(?<! .)")),
        "is not a sequence of residues, and the model reads proteins",
        "Pass the sequences alone, or --tokenizer protein if it is meant as it is",
    ),
    _Kind(
        _flat_residues,
        "looks like the residues of one protein, and each would be read as a protein",
        "Pass the protein as one string, or --tokenizer protein if it is meant as it is",
    ),
)

_TABLE = "looks like a row of a table"
_FILE_KINDS = (
    _Kind(file_kinds.conllu, "looks like CoNLL-U", "Pass --format conllu"),
    _Kind(file_kinds.fasta, "looks like the start of FASTA", "Pass --format fasta"),
    _Kind(file_kinds.json, "looks like JSON", "Pass --format json or --format jsonl"),
    _Kind(most_match(r"(?:.*\s)?__label__\S"), "has a fastText label", "Remove the labels"),
    _Kind(file_kinds.labelled, "starts with a label", "Remove the labels"),
    _Kind(
        most_match(r"\(+ ?\(?[A-Z\d$=-]+(?: \([A-Z\d$=-]+ |$)"),
        "looks like a bracketed tree",
        "Take the words out of the trees",
    ),
    _Kind(file_kinds.conll, "looks like CoNLL, a word and its tags", "Pass --format conll"),
    _Kind(
        most_match(r"[^\t]+\t"),
        _TABLE,
        "Pass --format tsv and --column, or --format conll if each line has one word",
    ),
    *(
        _Kind(file_kinds.separated_by(mark), _TABLE, "Pass --format csv and --column")
        for mark in ",;|"
    ),
    _Kind(most_match(r".* \|\|\| "), "has fields with ||| between them", "Take the text out"),
    _Kind(
        most_match(rf"(?:\S+(?:[/_|]|###){TAG} ){{2}}"), "has a tag on each word", "Remove the tags"
    ),
    _Kind(file_kinds.markup, "looks like the start of XML or HTML", "Take the text out"),
    _Kind(file_kinds.subtitles, "looks like the time of a subtitle", "Take the text out"),
)

# A string that starts with a short word, and has no letter of an unspaced script, is of no kind.
_is_plainly_prose = re.compile(
    r"""(?!>|[\[(b]+u?['"])(?:\S{1,7}|[A-Z]?[a-z]{7,10}\S?) [^\u0e00-\u17ff\u3041-\u9fff]+"""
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
    sample = sample[:SAMPLE]
    if not format_stated:
        _check_format(sample)
    if not command and len(sample) > 1 and not isinstance(sample[0], str):
        _check_padding(sample)
    if not tokenizer_stated:
        name = ""  # the tokenizers for prose are all alike here
        if isinstance(tokenizer, NamedTokenizer) and not tokenizer.is_for_prose:
            name = tokenizer.name
        if name == "protein" or not _is_mostly_prose(sample):
            _check_splitting(list(filter(None, map(_start_of, sample))), name, command)


def _check_format(sample: Sequence[Any]) -> None:
    stripped = (line[:_MOST_LINE_CHARACTERS].strip() for line in sample if isinstance(line, str))
    lines = list(filter(None, stripped))
    for kind in _FILE_KINDS:
        if lines and (line := kind.find(lines)):
            raise ValueError(
                f"the input was read as plain text, but {_shown(line)} {kind.problem}. "
                f"{kind.fix}, or pass --format text if it is meant as it is"
            )


def _check_splitting(records: list[_Record], tokenizer: str, command: bool) -> None:
    only_strings = all(isinstance(record, str) for record in records)
    for kind in _UNSPLIT_KINDS + _KINDS_FOR_PROTEIN_MODELS * (tokenizer == "protein"):
        if not records or (only_strings and tokenizer in kind.split_by):
            continue
        record = kind.find(records)
        if not record or (isinstance(record, str) and tokenizer in kind.split_by):
            continue
        fix = kind.command_fix if command and kind.command_fix else kind.fix
        if kind.split_by and not isinstance(record, str):
            fix = f"A list of tokens is never split, so give it as a string. {fix}"
        if not command:
            fix = re.sub(r"--tokenizer (\w+)", r"tokenizer='\1'", fix)
        raise ValueError(f"{_shown(record)} {kind.problem}. {fix}")


def _is_mostly_prose(sample: Sequence[Any]) -> bool:
    """A shortcut for ordinary input, since the check runs on every call."""
    wanted = len(sample) // 2 + 1
    for record in sample:
        if type(record) is list and len(record) > 1 and type(first := record[0]) is str:
            wanted -= len(first) < 8 and first.isascii() and " " not in first
        elif isinstance(record, str):
            wanted -= _is_plainly_prose(record, 0, _MOST_CHARACTERS) is not None
        if not wanted:
            return True
    return False


def _check_padding(sample: Sequence[Any]) -> None:
    """`tokens_of` refuses two padding tokens. One is enough in sentences that are all as long."""
    if not all(_is_list(row) and len(row) == len(sample[0]) > 1 for row in sample):
        return
    for number, row in enumerate(sample):
        if isinstance(row[-1], str) and row[-1] in PADDING:
            raise padding_error(number, row, row[-1])


def _is_list(record: Any) -> bool:
    return isinstance(record, list | tuple) or (isinstance(record, np.ndarray) and record.ndim == 1)


def _start_of(record: Any) -> _Record:
    """A copy of the record's start, or nothing if it is neither a string nor a list of tokens."""
    if isinstance(record, str):
        return str(record[:_MOST_CHARACTERS].strip())
    tokens = record[:_MOST_TOKENS] if _is_list(record) else ()
    return [str(token[:_MOST_CHARACTERS]) for token in tokens if isinstance(token, str) and token]


def _shown(record: _Record) -> str:
    text = repr(record)
    return text if len(text) <= 70 else text[:67] + "..."

"""The one check at the entrance: is this input what it was taken for?

Each kind of input that would give meaningless vectors has a row in a table below. The verdict
depends on the first records of one input alone, and most of them have to agree.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from elmo_fast.text import file_kinds, record_kinds
from elmo_fast.text.file_kinds import TAG, most_match
from elmo_fast.text.record_kinds import SAMPLE as SAMPLE
from elmo_fast.text.record_kinds import Record
from elmo_fast.text.sentences import PADDING, Tokenizer, padding_error
from elmo_fast.text.tokenizers import NamedTokenizer

_MOST_CHARACTERS = 400  # that are looked at in each string
_MOST_LINE_CHARACTERS = 20_000  # a table's row is read further, to count its cells
_MOST_TOKENS = 40


class _Kind(NamedTuple):
    find: Callable[[list[Any]], Any]  # takes the records, and gives one that shows the kind
    problem: str
    fix: str  # "--tokenizer NAME" becomes the keyword outside the command
    split_by: tuple[str, ...] = ()  # the tokenizers under which such strings are fine
    command_fix: str = ""  # where the command's differs by more than that


_UNSPLIT_KINDS = (
    _Kind(
        record_kinds.proteins,
        "looks like a protein or DNA sequence, and would be read as one word",
        "Pass --tokenizer protein, with a model of proteins",
        ("protein", "chars"),
    ),
    _Kind(
        record_kinds.chinese,
        "is Chinese with no spaces between its words",
        "Pass --tokenizer jieba",
        ("jieba", "spacy", "chars"),
    ),
    _Kind(
        record_kinds.unspaced,
        "has no spaces between its words",
        "Split it first, or pass --tokenizer spacy with its language (ja or th)",
        ("jieba", "spacy", "chars"),
    ),
    _Kind(
        record_kinds.matching(r"""[\[(]+u?(['"]).*?\1(?:,? u?['"]|,['"]|,?[\])]+$)"""),
        "is a list that was printed as text",
        "Pass the tokens themselves, or join them with spaces",
    ),
    _Kind(
        record_kinds.matching(r"""b(['"]).*\1$"""),
        "is bytes that were printed as text",
        "Decode the bytes",
    ),
    _Kind(
        record_kinds.sentences_as_tokens,
        "is a list of tokens in which a token is a whole sentence",
        "Pass each sentence as a string of its own",
    ),
    _Kind(
        record_kinds.flat_words,
        "looks like the words of one text, and each would be read as a sentence",
        "Pass the words of a sentence together, as in [words]",
        command_fix="Pass --format conll, or --sentence-column for a table",
    ),
)
_KINDS_FOR_PROTEIN_MODELS = (
    _Kind(
        # Any other character, or two short words in a row, shows a header or prose.
        record_kinds.matching(r"[A-Za-z\s.*-]*[^A-Za-z\s.*-]|\S*(?: [a-z]{1,9}\b){2}(?<! .)"),
        "is not a sequence of residues, and the model reads proteins",
        "Pass the sequences alone",
    ),
    _Kind(
        record_kinds.flat_residues,
        "looks like the residues of one protein, and each would be read as a protein",
        "Pass the protein as one string",
    ),
)

# Words with their annotations. These rows and the next take strings alone.
_WORDS_ALONE = "Pass each sentence's words as a list"
_ANNOTATED_KINDS = (
    _Kind(file_kinds.conllu, "looks like CoNLL-U", _WORDS_ALONE, (), "Pass --format conllu"),
    _Kind(most_match(r"(?:.*\s)?__label__\S"), "has a fastText label", "Remove the labels"),
    _Kind(
        most_match(r"\(+ ?\(?[A-Z\d$=-]+(?: \([A-Z\d$=-]+ |$)"),
        "looks like a bracketed tree",
        "Take the words out of the trees",
    ),
    _Kind(file_kinds.conll, "looks like CoNLL", _WORDS_ALONE, (), "Pass --format conll"),
    _Kind(
        most_match(rf"(?:\S+(?:[/_|]|###){TAG} ){{2}}"), "has a tag on each word", "Remove the tags"
    ),
)

_TABLE = "looks like a row of a table"
_FILE_KINDS = (
    _Kind(file_kinds.fasta, "looks like the start of FASTA", "Pass --format fasta"),
    _Kind(file_kinds.json, "looks like JSON", "Pass --format json or --format jsonl"),
    *_ANNOTATED_KINDS,
    _Kind(file_kinds.labelled, "starts with a label", "Remove the labels"),
    _Kind(
        most_match(r"[^\t]+\t"),
        _TABLE,
        "Pass --format tsv and --column (--format conll if each line has one word)",
    ),
    *(
        _Kind(file_kinds.separated_by(mark), _TABLE, "Pass --format csv and --column")
        for mark in ",;|"
    ),
    _Kind(file_kinds.header, "looks like the header of a table", "Pass --format csv and --column"),
    _Kind(most_match(r".* \|\|\| "), "has fields with ||| between them", "Take the text out"),
    _Kind(file_kinds.markup, "looks like the start of XML or HTML", "Take the text out"),
    _Kind(file_kinds.subtitles, "looks like the time of a subtitle", "Take the text out"),
)

# Most prose starts with a short word and has no letter of an unspaced script. Such a string is
# taken to be ordinary without a look at the tables.
_is_plainly_prose = re.compile(
    r"""(?![>(]|[\[b]+u?['"])(?:[^\s/_|#]{1,7}|[A-Z]?[a-z]{7,10}\S?) """
    r"""[^\u0e00-\u17ff\u3041-\u9fff]+"""
).fullmatch


def check_text(
    sample: Sequence[Any],
    tokenizer: Tokenizer | None,
    *,
    tokenizer_stated: bool,
    command: bool = False,
    format_stated: bool = True,
    are_cells: bool = False,
) -> None:
    """Raises `ValueError` if the input is not what it was taken for.

    Args:
        sample: the first `SAMPLE` records of one input, each a string or a list of tokens.
            Anything else is passed over, and left for the engine to refuse.
        tokenizer: what will split the strings.
        tokenizer_stated: the user chose the tokenizer, so its tokens are trusted.
        command: name the fix as a flag, and not as a keyword.
        format_stated: False for the lines of a file that was only assumed to be plain text.
        are_cells: the command took these from a column, so `--format` says nothing of them.
    """
    sample = sample[:SAMPLE]
    if not format_stated:
        _check_lines(sample, _FILE_KINDS, "--format text", command)
    if not command and len(sample) > 1 and not isinstance(sample[0], str):
        _check_padding(sample)
    if tokenizer_stated:
        return
    name = ""  # the tokenizers for prose are all alike here
    if isinstance(tokenizer, NamedTokenizer) and not tokenizer.is_for_prose:
        name = tokenizer.name
    if name != "protein" and _is_mostly_prose(sample):
        return
    if not command or are_cells:  # of plain lines, `--format text` says that these are meant
        _check_lines(sample, _ANNOTATED_KINDS, "--tokenizer whitespace", command)
    _check_splitting(list(filter(None, map(_start_of, sample))), name, command)


def _check_lines(
    sample: Sequence[Any], kinds: Sequence[_Kind], trusted: str, command: bool
) -> None:
    stripped = (line[:_MOST_LINE_CHARACTERS].strip() for line in sample if isinstance(line, str))
    lines = list(filter(None, stripped))
    for kind in kinds:
        if lines and (line := kind.find(lines)):
            raise _refusal(kind, str(line), trusted, command)


def _check_splitting(records: list[Record], tokenizer: str, command: bool) -> None:
    for kind in _UNSPLIT_KINDS + _KINDS_FOR_PROTEIN_MODELS * (tokenizer == "protein"):
        # A tokenizer never sees a list of tokens, so it cannot mend one.
        if tokenizer in kind.split_by and any(isinstance(record, str) for record in records):
            continue
        if records and (record := kind.find(records)):
            if kind.split_by and not isinstance(record, str):
                hint = "A list of tokens is never split, so give it as a string"
                kind = kind._replace(fix=hint if tokenizer else f"{hint}. {kind.fix}")
            raise _refusal(kind, record, f"--tokenizer {tokenizer or 'whitespace'}", command)


def _refusal(kind: _Kind, record: Record, trusted: str, command: bool) -> ValueError:
    """`trusted` is the option with which the same input is read as it was about to be."""
    fix = f"{(command and kind.command_fix) or kind.fix}. To read it as it is, pass {trusted}"
    if not command:
        fix = re.sub(r"--tokenizer (\w+)", r"tokenizer='\1'", fix)
    shown = repr(record)
    shown = shown if len(shown) <= 70 else shown[:67] + "..."
    return ValueError(f"{shown} {kind.problem}. {fix}")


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


def _start_of(record: Any) -> Record:
    """A copy of the record's start, or nothing if it is neither a string nor a list of tokens."""
    if isinstance(record, str):
        return str(record[:_MOST_CHARACTERS].strip())
    tokens = record[:_MOST_TOKENS] if _is_list(record) else ()
    return [str(token[:_MOST_CHARACTERS]) for token in tokens if isinstance(token, str) and token]

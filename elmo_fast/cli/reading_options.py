"""The options that say how a file's records are found."""

import argparse
from dataclasses import fields

from elmo_fast.cli.values import at_least
from elmo_fast.corpus.readers.formats import SUFFIXES, Reading, format_of
from elmo_fast.files import Source

# The fields of `Reading` that have a flag of the same name.
READING_OPTIONS = tuple(
    field.name
    for field in fields(Reading)
    if field.name not in ("other_columns", "format_is_stated")
)


def add_reading_arguments(parser: argparse.ArgumentParser, *, ids: bool = True) -> None:
    """Without `ids`, the options that name records are left out."""
    add = parser.add_argument_group("input").add_argument
    add("--format", choices=SUFFIXES, help="default: by the file's suffix, or else text")
    add("--encoding", help="default: by the byte-order mark, or else UTF-8")
    add("--column", help="the text's column: a name, a number from 1, or a.b.c in JSON")
    add(
        "--sentence-column",
        metavar="COLUMN",
        help="for a table with one word in each row: the column that numbers the sentences",
    )
    add("--header", action="store_true", help="the table's first row names its columns")
    add("--no-header", action="store_true", help="the table's first row is a record")
    add(
        "--skip-rows",
        type=at_least(0),
        default=0,
        metavar="N",
        help="skip so many lines of titles above the table",
    )
    add("--keep-quotes", action="store_true", help="the table's double quotes are all text")
    add("--csv-quotes", action="store_true", help="double quotes enclose cells, even between tabs")
    add(
        "--delimiter",
        type=lambda text: "\t" if text in ("tab", r"\t") else text,
        metavar="C",
        help="what separates the table's cells: a character, or tab",
    )
    add("--sheet", help="a workbook's sheet: a name, or a number from 1")
    if not ids:
        parser.set_defaults(id_column=None, id_field=None, split_char=None)
        return
    add(
        "--id-column",
        metavar="COLUMN",
        help="the column, field or CoNLL-U comment (sent_id) that names the records",
    )
    add(
        "--id-field",
        type=at_least(-1),
        metavar="N",
        help="the part of a FASTA header that is the name, from 0; -1 is all of it "
        "(default: the UniProt accession, or else the first word)",
    )
    add("--split-char", metavar="C", help="what separates those parts (default: |)")


def reading_from(arguments: argparse.Namespace, source: Source) -> Reading:
    """`source` is a file, a folder or "-". Its name gives the format, unless `--format` does."""
    options = {name: getattr(arguments, name) for name in READING_OPTIONS}
    options["format"] = arguments.format or format_of(source) or "text"
    return Reading(**options, format_is_stated=arguments.format is not None)

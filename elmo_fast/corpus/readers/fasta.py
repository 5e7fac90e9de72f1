"""FASTA: a header after ">", then the residues, on any number of lines."""

import re
from collections.abc import Iterator

from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.corpus.readers.lines import Lines
from elmo_fast.corpus.readers.records import Record
from elmo_fast.text.tokenizers import residues

WHOLE_HEADER = -1

_NO_RESIDUE = re.compile(r"[^A-Za-z*.-]")
# HH-suite's alignments hold a protein's secondary structure as if it were further sequences.
_ANNOTATIONS = ("ss_pred", "ss_conf", "ss_dssp", "sa_dssp")
_UNIPROT_ACCESSION = re.compile(r"(?:sp|tr)\|([^|\s]+)")


def read_fasta(lines: Lines, id_field: int | None, split_char: str) -> Iterator[Record]:
    """The id is a UniProt header's accession, or else the first word.

    `id_field` takes that part of the header instead, counting from 0 between `split_char`s.
    """
    for line, header, sequence in _entries(lines):
        if header.partition(" ")[0] in _ANNOTATIONS:
            continue
        if stray := _NO_RESIDUE.search(sequence):
            around = sequence[max(0, stray.start() - 20) : stray.end() + 20]
            raise InputError(line, f"{stray[0]!r} is not a residue, in this sequence: {around!r}")
        if id_field is None:
            accession = _UNIPROT_ACCESSION.match(header)
            name = accession[1] if accession else "".join(header.split()[:1])
        elif id_field == WHOLE_HEADER:
            name = header
        elif id_field < len(fields := header.split(split_char)):
            name = fields[id_field]
        else:
            raise InputError(
                line, f"split at {split_char!r}, {header!r:.60} has no field {id_field}"
            )
        yield Record(line, residues(sequence), name, header)


def _entries(lines: Lines) -> Iterator[tuple[int, str, str]]:
    start, header, size = 0, "", 0
    parts: list[str] = []
    for number, line in lines:
        line = line.strip()
        if line.startswith(">"):
            if start:
                yield start, header, "".join(parts)
            start, header, size, parts = number, line[1:].strip(), 0, []
        elif line and not line.startswith((";", "#")):
            if not start:
                raise InputError(number, f"expected a '>' header, but found {line!r:.60}")
            parts.append("".join(line.split()))
            size += len(parts[-1])
            check_length(start, size)
    if start:
        yield start, header, "".join(parts)

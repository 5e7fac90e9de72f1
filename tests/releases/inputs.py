"""The text that the releases were given. Their archives hold copies of these files."""

import gzip
import json
from itertools import product

_SUBJECTS = ["Dr. Lee", "The bank's owner", "Ärzte (in 東京)", '"Nobody"']
_ENDINGS = [
    "didn't come.",
    "paid $5, then left!",
    "can't say; it's late. We'll see.",
    "won, right?",
]
# Enough of it that no check of the input can take it for split text.
PROSE = [f"{subject} {ending}" for subject, ending in product(_SUBJECTS, _ENDINGS)] * 2
_CLAUSES = ["cats chase mice", "dogs bury bones", "Ärzte heal wounds", "bees make honey"]
SPLIT = [f"{first} and {second} ." for first, second in product(_CLAUSES, repeat=2)] * 2


def _lines(rows):
    return "".join(f"{row}\n" for row in rows)


def _csv(texts):
    quoted = (text.replace('"', '""') for text in texts)
    return "id,text,note\n" + _lines(f'a{n % 30},"{t}",note {n}' for n, t in enumerate(quoted))


def _sentences(row):
    """One word in each row, and a blank line after each sentence."""
    return _lines(_lines(row(*word) for word in enumerate(text.split(), 1)) for text in SPLIT)


TEXTS = {
    "split.txt": _lines([*SPLIT[:3], "", "See " + "x" * 60 + " a/b", *SPLIT[3:]]),
    "prose.txt": _lines(PROSE),
    "warm.txt": "Warm up on this .\nAnd on this .\n",
    "train.txt": _lines(SPLIT * 2),
    "prose.csv": _csv(PROSE),
    "gaps.csv": _csv(SPLIT).replace("\na2,", "\n,,\na2,"),
    "bare.tsv": _lines(f"{n}\t{text}" for n, text in enumerate(SPLIT)),
    "prose.jsonl": _lines(json.dumps({"id": n, "text": text}) for n, text in enumerate(PROSE)),
    "tokens.jsonl": _lines(json.dumps({"text": ["New York", *t.split()]}) for t in SPLIT),
    "array.json": json.dumps([{"text": text} for text in PROSE]),
    "tags.conll": "-DOCSTART- O\n\n" + _sentences(lambda _, word: f"{word} O"),
    "tree.conllu": _sentences(lambda number, word: f"{number}\t{word}" + "\t_" * 8),
    "proteins.fasta": _lines(
        f">sp|P{n:05}|A_HUMAN protein;{n}\n{'MKTA'[n % 4 :]}\nyiakqr{'G' * (n % 3)}"
        for n in range(32)
    ),
}


def write_texts(folder):
    import openpyxl
    import pyarrow
    import pyarrow.parquet

    for name, text in TEXTS.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "split.txt.gz").write_bytes(gzip.compress(TEXTS["split.txt"].encode(), mtime=0))
    (folder / "wide.txt").write_text(TEXTS["split.txt"], "utf-16")
    (folder / "legacy.txt").write_text(TEXTS["split.txt"], "cp1252")
    pyarrow.parquet.write_table(pyarrow.table({"text": PROSE}), folder / "prose.parquet")
    book = openpyxl.Workbook()
    for row in [("id", "text"), *enumerate(PROSE)]:
        book.active.append(row)
    book.save(folder / "prose.xlsx")

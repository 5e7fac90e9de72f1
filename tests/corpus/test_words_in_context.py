"""`embed --words`, `--span-column` and `--keep-columns`."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from elmo_fast import Encoder
from tests.corpus import files
from tests.corpus.files import LINES, write_lines
from tests.support.compare import assert_close

pytestmark = pytest.mark.usefixtures("small_batches")

CONLLU = "1\tBanks\tbank\n2\tfail\tfail\n\n1\tNo\tno\n\n1\tI\tI\n2\tbanked\tbank\n".replace(
    "\n", "\t_" * 7 + "\n"
).replace("\n" + "\t_" * 7, "\n")
PROSE = "It rained. The river bank flooded, and so the bank shut. Nobody came."


def table(name="out.parquet"):
    return pq.read_table(name).to_pydict()


def vectors(name="out.parquet"):
    return np.array(table(name)["embedding"], np.float32)


@pytest.mark.parametrize(("flags", "layers"), [("", "top"), ("--all", "all")])
def test_a_row_for_each_use(embed, encoder, flags, layers):
    write_lines("in.txt")
    write_lines("words.txt", ["w7", "", " w0 ", "absent"])
    printed = embed(f"in.txt out.parquet --words words.txt {flags}")
    found, rows = encoder.occurrences(LINES, ["w7", "w0"], layers), table()
    assert list(rows) == ["word", "record", "position", "tokens", "embedding"]
    assert (rows["word"], rows["tokens"]) == (found.word.tolist(), found.tokens)
    assert (rows["record"], rows["position"]) == (found.sentence.tolist(), found.position.tolist())
    assert_close(vectors(), found.vectors, "exact")
    read = sum(len(LINES[number].split()) for number in set(rows["record"]))
    assert f"{len(LINES)} records, {read} tokens" in printed
    assert printed.endswith(f"found {len(found)} uses of 2 words\nnever found: absent\n")
    assert "never found: absent" in embed(f"in.txt out.parquet --words words.txt {flags} --resume")


def test_shards_of_uses_add_up(embed):
    write_lines("in.txt")
    write_lines("words.txt", ["w7"])
    embed("in.txt out.parquet --words words.txt")
    for shard in range(2):
        embed(f"in.txt {shard}.parquet --words words.txt --shard {shard}/2")
    assert pq.read_table(["0.parquet", "1.parquet"]).sort_by("record").to_pydict() == table()


def test_raw_text_in_any_case(embed, encoder):
    write_lines("in.txt", ["Nothing here.", "I left the Bank.", PROSE])
    write_lines("words.txt", ["bank"])
    embed("in.txt out.parquet --words words.txt --ignore-case")
    assert (table()["record"], table()["position"]) == ([1, 2, 2], [3, 5, 11])

    printed = embed("in.txt each.parquet --words words.txt --split-sentences --tokenizer words")
    rows = table("each.parquet")
    assert (rows["sentence"], rows["position"]) == ([1, 1], [2, 8])
    assert "3 records, 11 tokens" in printed
    assert_close(vectors("each.parquet"), encoder.embed(rows["tokens"], "top")[0][[2, 8]], "exact")


def test_lemmas(embed):
    Path("in.conllu").write_text(CONLLU)
    write_lines("words.txt", ["bank"])
    embed("in.conllu out.parquet --words words.txt --lemmas --forget-sentences")
    rows = table()
    assert (rows["word"], rows["record"], rows["position"]) == (["bank"] * 2, [0, 2], [0, 1])
    assert "tokens" not in rows


def test_no_use_gives_an_empty_table(embed):
    write_lines("in.txt")
    write_lines("words.txt", ["absent"])
    assert "never found: absent" in embed("in.txt out.parquet --words words.txt")
    assert table()["embedding"] == []


def test_spans_are_documents_spans(embed, tiny_model):
    spans = [(21, 25), (3, 14), (58, 60)]
    cells = ["21:25", "3-14", "[58, 60]"]
    rows = [f"00{n}\t{PROSE}\t{cell}" for n, cell in enumerate(cells)]
    write_lines("uses.tsv", ["key\tcontext\twhere", *rows])
    flags = "--column context --span-column where"
    embed(f"uses.tsv out.parquet {flags} --keep-columns key,where --top")
    embed(f"uses.tsv out.npy {flags}")
    assert (table()["key"], table()["where"]) == (["000", "001", "002"], cells)
    for found, layers in (vectors(), "top"), (np.load("out.npy"), "average"):
        document = Encoder(tiny_model).embed_text(PROSE, layers)
        assert_close(list(found), [document.span(*span) for span in spans], "float32")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("5:99", "line 3: this row's span 5:99 is empty or outside its text, which has 9"),
        ("4:4", "line 3: this row's span 4:4 is empty"),
        ("4:5", "holds only spaces"),
        ("0-4 5-9", "expected one, such as 15:19"),
        ("", "expected one"),
    ],
)
def test_a_bad_span_is_refused_before_the_model_is_loaded(embed, cell, message):
    write_lines("in.tsv", ["text\twhere", "Rain fell\t0:4", f"Rain fell\t{cell}"])
    assert message in embed("in.tsv out.h5 --span-column where", 1, model="absent")


def test_kept_columns_keep_their_types(embed):
    rows = [
        {"text": line, "n": n, "x": n or 0.5, "odd": n % 7 or "a"} for n, line in enumerate(LINES)
    ]
    write_lines("in.jsonl", map(json.dumps, rows))
    embed("in.jsonl out.parquet --pooling mean --keep-columns n,x,odd")
    assert table()["n"] == list(range(len(LINES)))
    assert (table()["x"][:2], table()["odd"][:2]) == ([0.5, 1.0], ["a", "1"])

    small = pa.array([None, *range(len(LINES) - 1)], pa.int8())
    pq.write_table(pa.table({"text": LINES, "small": small}), "in.parquet")
    embed("in.parquet again.parquet --keep-columns small,text")
    assert pq.read_table("again.parquet")["small"].combine_chunks() == small
    assert table("again.parquet")["text"] == LINES


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("in.txt out.parquet --words empty.txt", "empty.txt: the list of words is empty"),
        ("in.txt out.parquet --words in.txt", "is not one word"),
        ("in.txt out.parquet --words words.txt --lemmas", "--lemmas needs CoNLL-U"),
        ("in.txt out.h5 --words words.txt", "name the output .parquet"),
        ("in.txt out.parquet --words words.txt --pooling mean", "--words or --pooling, not both"),
        ("in.txt out.parquet --ignore-case", "--ignore-case goes with --words"),
        ("in.txt out.parquet --span-column where", "text"),
        ("in.csv out.parquet --span-column where", "'where'"),
        ("in.csv out.parquet --keep-columns label", "'label'"),
        ("in.csv out.parquet --keep-columns record", "has a column of that name"),
        ("in.csv out.npy --pooling mean --keep-columns record", "name the output .parquet"),
    ],
)
def test_refusals_leave_nothing_behind(embed, words, message):
    write_lines("in.txt")
    write_lines("in.csv", ["record,text", "1,Rain fell"])
    write_lines("words.txt", ["w7"])
    write_lines("empty.txt", ["", " "])
    before = files.names()
    assert message in embed(words, 1)
    assert files.names() == before

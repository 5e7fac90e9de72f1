"""Files as corpora, spreadsheets and data frames really save them, through the command."""

import bz2
import importlib
import lzma
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.corpus import files

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


@pytest.fixture
def read(embed):
    """Each record's tokens, joined by spaces, and what the command said."""

    def run(name, content=None, flags="", status=0):
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        said = embed(f"{name} out.parquet --top --quiet --overwrite {flags}", status)
        if status:
            return said
        return [" ".join(row) for row in pq.read_table("out.parquet")["tokens"].to_pylist()], said

    return run


def test_quotes_between_tabs_are_text_where_only_that_fits(read):
    rows = 'id\tfirst\tsecond\tlabel\n1\t"The gate stays shut.\tIt is shut, for now."\tyes\n'
    assert read("a.tsv", rows, "--column second") == (['It is shut, for now."'], "")


def test_quotes_that_fit_both_ways_need_a_flag(read):
    rows = 'id\ttext\n1\t"Stay out"\n2\tFine\n'
    assert "--keep-quotes" in read("a.tsv", rows, status=1)
    assert read("a.tsv", rows, "--keep-quotes")[0] == ['"Stay out"', "Fine"]
    assert read("a.tsv", rows, "--csv-quotes")[0] == ["Stay out", "Fine"]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_table_that_pandas_wrote(read, separator):
    texts = ['He said "no"', "one, two", "two\nlines", "NA", "007", '"quoted"', "1e3"]
    name = "a.csv" if separator == "," else "a.tsv"
    pd.DataFrame({"text": texts, "n": 1}).to_csv(name, sep=separator)
    assert read(name) == ([" ".join(text.split()) for text in texts], "")


def test_a_first_row_that_may_be_a_header_needs_a_flag(read):
    rows = "1,great film\n0,dull film\n"
    said = read("a.csv", rows, "--column 2", status=1)
    assert said.count("add --header or --no-header") == 1
    assert read("a.csv", rows, "--column 2 --no-header") == (["great film", "dull film"], "")
    assert read("a.csv", rows, "--column 2 --header") == (["dull film"], "")
    assert read("a.csv", rows, "--column 2 --no-header --skip-rows 1") == (["dull film"], "")


def test_a_word_in_each_row_needs_a_flag(read):
    rows = "Sentence,Word,Tag\nSentence: 1,The,O\n,ferry,O\n"
    assert "--sentence-column" in read("a.csv", rows, "--column Word", status=1)
    assert read("a.csv", rows, "--sentence-column Sentence") == (["The ferry"], "")


def test_a_blank_word_has_a_vector_so_that_the_tags_line_up(embed):
    Path("a.conll").write_text("Bergen\tB-LOC\n\tO\nwon\tO\n")
    embed("a.conll out.h5 --top")
    assert len(files.datasets("out.h5")["0"]) == 3


def test_the_suffix_decides_the_delimiter(read):
    texts = ["Good , but slow", "Fine , thanks"]
    assert read("a.tsv", "\n".join(texts), "--no-header --column 1") == (texts, "")


def test_empty_rows_are_skipped_and_the_output_gives_each_row(read, embed):
    texts, said = read("a.csv", "id,text\n1,Good\n,\n3,Bad\n,\n,\n6,Fine\n")
    assert texts == ["Good", "Bad", "Fine"]
    assert said == ""
    assert pq.read_table("out.parquet")["row"].to_pylist() == [0, 2, 5]
    assert embed("a.csv out.npy --pooling mean").count("skipped 3 empty rows") == 1
    assert files.record("out.npy")["rows"] == [0, 2, 5]
    embed("a.csv out.h5")
    assert [files.labels("out.h5")[key].get("row") for key in "012"] == [None, 2, 5]


def test_a_token_a_line_under_another_suffix(read):
    content = "Rain NN B-NP O\nfell VBD B-VP O\n. . O O\n\n" * 9
    assert "--format conll" in read("a.txt", content, status=1)
    assert read("a.txt", content, "--format conll") == (["Rain fell ."] * 9, "")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "nw/x/00/x_0001 0 0 Rain NN\nnw/x/00/x_0001 0 1 fell VBD\n"),
        ("a.conllu", "# global.columns = ID UPOS FORM\n1\tNOUN\tRain\n2\tVERB\tfell\n"),
        ("a.conll", "0 Rain NN\n1 fell VBD\n"),
    ],
)
def test_words_in_another_column(read, name, content):
    assert read(name, content) == (["Rain fell"], "")


def test_a_first_column_of_tags_names_the_flag(read):
    content = "O Rain\nO fell\nB-LOC here\n"
    assert "--column" in read("a.conll", content, status=1)
    assert read("a.conll", content, "--column 2")[0] == ["Rain fell here"]


@pytest.mark.parametrize(
    ("name", "content", "fix"),
    [
        ("a.csv", "id,sequence\nP1,MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQ\n", "--tokenizer protein"),
        ("a.txt", "今天天气真好我们去公园散步吧。\n" * 3, "--tokenizer jieba"),
        ("a.csv", "id,text\n1,\"['a', 'b']\"\n", "the tokens themselves"),
    ],
)
def test_text_that_was_never_split_is_refused(read, name, content, fix):
    assert read(name, content, status=1).count(fix) == 1


def test_parquet(read):
    table = pa.table({"n": [7, 8, 9], "text": ["007", None, "NA"], "words": [["a", "b"], [], None]})
    pq.write_table(table, "a.parquet", row_group_size=2)
    assert read("a.parquet", flags="--id-column n") == (["007", "", "NA"], "")
    assert pq.read_table("out.parquet")["id"].to_pylist() == ["7", "8", "9"]
    assert read("a.parquet", flags="--column words")[0] == ["a b", "", ""]
    assert "damaged" in read("a.parquet", Path("a.parquet").read_bytes()[:-9], status=1)


@pytest.mark.parametrize("suffix", ["bz2", "xz", "zst"])
def test_compressed(read, suffix):
    codec = {"bz2": bz2, "xz": lzma}.get(suffix) or importlib.import_module(ZSTD)
    data = codec.compress(b"id,text\n1,Good\n") + codec.compress(b"2,Bad\n")
    assert read(f"a.csv.{suffix}", data) == (["Good", "Bad"], "")
    assert "damaged" in read(f"a.csv.{suffix}", data[:-5], status=1)


def test_a_legacy_encoding_is_named_and_not_applied(read):
    text = "今天 天气 真 好"
    said = read("a.txt", text.encode("gbk"), status=1)
    encoding = said.partition("It may be --encoding ")[2].partition(",")[0]
    assert read("a.txt", flags=f"--encoding {encoding}") == ([text], "")


def test_a_folder(read):
    Path("in").mkdir()
    Path("in/b.csv").write_text("text\nWe left\n")
    Path("in/a.csv").write_text("id,text\n1,It rained\n")
    assert read("in") == (["It rained", "We left"], "")
    Path("in/c.csv").write_text("id,text\n1,It rained, and snowed\n")
    assert "c.csv, line 2" in read("in", status=1)


def test_an_alignment_gives_its_residues(read):
    assert read("a.a3m", ">a\n---AYggIA-QR\n") == (["A Y G G I A Q R"], "")

"""Parquet as data frames save it, damaged, and small files that unpack to a great deal."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.corpus.readers.formats import Reading
from tests.corpus.files import read_contents, read_records

pytestmark = pytest.mark.filterwarnings("error")

TEXTS = [" It rained ", "007", "NA", "Good , but slow"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.parquet"


@pytest.mark.parametrize(
    "save",
    [
        lambda path: pd.DataFrame({"body": TEXTS}, index=[3, 1, 4, 1]).to_parquet(path),
        lambda path: pd.DataFrame({"Text ": pd.Categorical(TEXTS), "n": 1}).to_parquet(path),
        lambda path: pl.DataFrame({"n": [{"a": 1, "b": "x"}] * 4, "text": TEXTS}).write_parquet(
            path
        ),
        lambda path: pq.write_table(pa.table({"text": [t.encode() for t in TEXTS]}), path),
        lambda path: pq.write_table(pa.table({"text": TEXTS}), path, 3, data_page_version="2.0"),
        lambda path: pq.write_table(
            pa.table({"text": TEXTS}),
            path,
            use_dictionary=False,
            column_encoding="DELTA_BYTE_ARRAY",
        ),
    ],
    ids=["index", "categories", "polars", "bytes", "groups", "delta"],
)
def test_however_it_was_saved(path, save):
    save(path)
    assert [(r.line, r.content) for r in read_records(path)] == list(enumerate(TEXTS, 1))


def test_other_columns_keep_their_types(path):
    others = {"n": pa.array([7, None], pa.int8()), "where": [{"a": "x"}, None], "tags": [["O"], []]}
    table = pa.table({"text": ["a b", None], **others})
    pq.write_table(table, path)
    records = read_records(path, other_columns=tuple(others))
    assert [r.cells for r in records] == [(7, {"a": "x"}, ["O"]), (None, None, [])]
    types = Reading("parquet", other_columns=tuple(others)).cell_types(path)
    assert types == table.schema.types[1:]


def test_a_word_in_each_row(path):
    pq.write_table(pa.table({"sentence_id": [0, 0, 1], "word": ["The", "ferry", "Yes"]}), path)
    assert read_contents(path, sentence_column="sentence_id") == [["The", "ferry"], ["Yes"]]
    with pytest.raises(InputError, match="--sentence-column"):
        read_records(path, column="word")


def test_a_failed_checksum(path):
    pq.write_table(pa.table({"text": TEXTS}), path, compression="none", write_page_checksum=True)
    with pytest.raises(InputError, match=r"damaged .*checksum"):
        read_records(path, path.read_bytes().replace(b"rained", b"ruined", 1))


@pytest.mark.parametrize("column", [None, "2"])
def test_two_columns_of_one_name(path, column):
    pq.write_table(pa.table([["a"], ["b"]], names=["text", "text"]), path)
    with pytest.raises(InputError, match="2 columns are called 'text'"):
        read_records(path, column=column)


@pytest.mark.parametrize("as_tokens", [False, True])
def test_one_long_string_in_a_dictionary_is_refused_before_it_is_repeated(path, as_tokens):
    cells = pa.DictionaryArray.from_arrays(
        pa.array([None] * 300 + [0] * 300), ["a" * (10**6 if as_tokens else 10**7)]
    )
    column = pa.ListArray.from_arrays([0] * 300 + [600], cells) if as_tokens else cells
    pq.write_table(pa.table({"text": column}), path, compression="zstd", store_schema=False)
    assert path.stat().st_size < 2000
    with pytest.raises(InputError, match=r"'text.*' unpacks to more than a record may hold"):
        read_records(path)

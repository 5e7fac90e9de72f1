"""Outputs that can be joined back to their input: Parquet, and tokens in HDF5."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from elmo_fast import Encoder
from elmo_fast.corpus import writers
from elmo_fast.corpus.job.embedding import Embedding
from elmo_fast.corpus.writers import parquet_pages
from tests.corpus import files
from tests.corpus.files import LINES, write_lines
from tests.support.compare import assert_close

pytestmark = pytest.mark.usefixtures("small_batches")

PROSE = ["Mr. Hale didn’t pay.  “Why not?” she asked. " * 9, "", "It rained."]


def column(name, output="out.parquet"):
    return pq.read_table(output)[name].to_pylist()


def vectors(like):
    pairs = zip(column("embedding"), like, strict=True)
    return [np.reshape(np.array(row, np.float32), np.shape(other)) for row, other in pairs]


@pytest.mark.parametrize("layers", ["all", "top", "concat"])
def test_by_token(embed, encoder, layers):
    write_lines("in.txt")
    embed(f"in.txt out.parquet --layers {layers}")
    expected = encoder.embed(LINES, layers)
    assert pq.read_metadata("out.parquet").num_row_groups > 1
    assert_close(vectors(expected), expected, "float32")
    assert column("record") == list(range(len(LINES)))
    for line, tokens, offsets in zip(LINES, column("tokens"), column("offsets"), strict=True):
        assert tokens == line.split() == [line[start:end] for start, end in offsets]


@pytest.mark.parametrize("flags", ["--pooling max", "--all"])
def test_other_libraries_read_it(embed, tmp_path, flags):
    import datasets

    Path("in.jsonl").write_text(
        "".join(json.dumps({"key": f"00{n}", "text": line}) + "\n" for n, line in enumerate(LINES))
    )
    embed(f"in.jsonl out.parquet --id-column key {flags}")
    rows = pq.read_table("out.parquet").to_pylist()
    assert [row["id"] for row in rows] == [f"00{n}" for n in range(len(LINES))]
    assert pl.read_parquet("out.parquet").to_dicts() == rows
    assert datasets.Dataset.from_parquet("out.parquet", cache_dir=tmp_path).to_list() == rows
    last = pd.read_parquet("out.parquet").set_index("id").loc["0058", "embedding"]
    assert np.hstack(np.hstack(last)).tolist() == np.ravel(rows[58]["embedding"]).tolist()


def test_shards_join_by_their_record_numbers(embed):
    write_lines("in.txt")
    embed("in.txt out.parquet --pooling mean")
    for shard in range(3):
        embed(f"in.txt {shard}.parquet --pooling mean --shard {shard}/3")
    joined = pq.read_table([f"{shard}.parquet" for shard in range(3)]).sort_by("record")
    assert joined.to_pylist() == pq.read_table("out.parquet").to_pylist()


@pytest.mark.parametrize("flags", ["--all", "--top", "--all --pooling mean", "--pooling max"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_rows_over_many_pages_are_hdf5s(embed, monkeypatch, flags, dtype):
    monkeypatch.setattr(parquet_pages, "_PAGE_BYTES", 1000)
    write_lines("in.txt", ["", *LINES, "long " * 300, ""])
    for name in "out.h5", "out.parquet":
        embed(f"in.txt {name} {flags} --output-dtype {dtype}")
    expected = list(files.datasets("out.h5").values())
    assert [np.array(row).tolist() for row in column("embedding")] == [e.tolist() for e in expected]
    if dtype == "float32":
        assert pl.read_parquet("out.parquet")["embedding"].to_list() == column("embedding")


def test_a_record_too_long_for_a_page_is_refused_before_any_work(embed, monkeypatch):
    monkeypatch.setattr(writers, "MAX_ROW_BYTES", 100 * 3 * 32 * 4)
    monkeypatch.setattr(Embedding, "blocks", None)
    write_lines("in.txt", [*LINES * 500, "a " * 101])
    assert "line 30001: the record has 101 tokens; the limit is 100" in embed(
        "in.txt out.parquet", 1
    )


def test_no_records(embed):
    write_lines("in.txt", [])
    embed("in.txt out.parquet")
    assert column("embedding") == []


def test_normalised_and_weighted(embed, encoder):
    write_lines("in.txt")
    embed("in.txt out.parquet --pooling mean --normalize --layer-weights 0.5,0,2")
    expected = encoder.encode(LINES, layer_weights=[0.5, 0, 2], normalize_embeddings=True)
    assert_close(vectors(expected), list(expected), "float32")


def test_split_sentences_is_embed_text(embed, tiny_model):
    write_lines("in.txt", PROSE)
    documents = Encoder(tiny_model).embed_text(PROSE, "top")
    expected = [document.vectors for document in documents]
    embed("in.txt out.parquet --split-sentences --top")
    embed("in.txt out.h5 --split-sentences --top --store-tokens")
    assert_close(vectors(expected), expected, "float32")
    assert_close(list(files.datasets("out.h5").values()), expected, "float32")
    for name in "tokens", "offsets", "sentences":
        own = [np.asarray(getattr(document, name)).tolist() for document in documents]
        assert column(name) == own
        assert [files.labels("out.h5")[key][name].tolist() for key in "012"] == own

    embed("in.txt out.npy --split-sentences --top --pooling mean")
    means = [each.sum(0) / max(1, len(each)) for each in expected]
    assert_close(list(np.load("out.npy")), means, "float32")


def test_conllu_by_sentence_id(embed):
    Path("in.conllu").write_text("# sent_id = a/1\n1\tRain\n2\tfell\n\n# sent_id = b\n1\tYes\n")
    embed("in.conllu out.parquet --id-column sent_id")
    embed("in.conllu out.h5 --id-column sent_id")
    assert column("id") == ["a/1", "b"]
    assert list(files.datasets("out.h5")) == ["a%2F1", "b"]

"""What `elmo-fast embed` writes."""

import gzip
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.checkpoints import load_model
from elmo_fast.corpus.writers import hdf5
from elmo_fast.engine import batches
from elmo_fast.model import Model
from elmo_fast.model.fingerprint import fingerprint
from elmo_fast.model.weights import TOKEN_PROJECTION
from tests.corpus import files
from tests.corpus.files import LINES, datasets, labels, record, sentence_index, write_lines
from tests.support.compare import assert_close
from tests.support.models import SENTENCES, TINY, reference_vectors, write_folder


def vectors(name):
    return list(datasets(name).values())


def test_the_layout_is_allennlps_and_the_numbers_are_the_references(embed, tiny_model):
    sentences = [*SENTENCES[:2], [], *SENTENCES[2:], []]
    lines = [" ".join(tokens) for tokens in sentences]
    write_lines("in.txt", [f" {line}\t" for line in lines])
    printed = embed("in.txt out.h5 --all")

    assert list(datasets("out.h5")) == [str(number) for number in range(len(lines))]
    assert {values.dtype.name for values in vectors("out.h5")} == {"float32"}
    assert_close(vectors("out.h5"), reference_vectors(tiny_model, sentences), "float32")
    assert sentence_index("out.h5") == {line: str(number) for number, line in enumerate(lines)}
    with h5py.File("out.h5") as file:
        assert (file["sentence_to_index"].shape, file["sentence_to_index"].dtype) == ((1,), object)
    tokens = sum(map(len, sentences))
    assert f"9 records, {tokens} tokens, 1 cut" in printed
    assert printed.endswith(f"tokens/s\nfirst tokens: {sentences[0]}\n")
    assert record("out.h5")["counts"] == {"records": 9, "tokens": tokens, "cut_tokens": 1}
    assert files.names() == ["in.txt", "out.h5"]


@pytest.mark.parametrize(
    ("flags", "layers"),
    [
        ("", "all"),
        ("--top", "top"),
        ("--average", "average"),
        ("--layers sum", "sum"),
        ("--layers 0", 0),
        ("--layers -2", 1),
        ("--layers 2,0", [2, 0]),
        ("--layers 1,", [1]),
    ],
)
def test_layers(embed, encoder, small_batches, flags, layers):
    write_lines("in.txt", LINES[:20])
    embed(f"in.txt out.h5 {flags}")
    assert_close(vectors("out.h5"), encoder.embed(LINES[:20], layers), "float32")


@pytest.mark.parametrize(
    ("flags", "layers", "pooling"),
    [("--pooling mean", "average", "mean"), ("--pooling max --all", "all", "max")],
)
def test_pooling(embed, encoder, small_batches, flags, layers, pooling):
    write_lines("in.txt")
    embed(f"in.txt out.h5 {flags}")
    embed(f"in.txt out.npy {flags}")
    assert_close(np.load("out.npy"), encoder.encode(LINES, layers, pooling), "float32")
    assert_close(np.stack(vectors("out.h5")), np.load("out.npy", mmap_mode="r"), "exact")
    assert record("out.npy") == record("out.h5")


def test_raw_prose_is_split_only_for_pooled_results(embed, encoder):
    write_lines("in.txt", ["A fine film."])
    assert "first tokens: ['A', 'fine', 'film', '.']" in embed("in.txt out.npy --pooling mean")
    assert_close(np.load("out.npy"), encoder.encode([["A", "fine", "film", "."]]), "exact")
    assert "first tokens: ['A', 'fine', 'film.']" in embed("in.txt out.h5")


@pytest.mark.parametrize(
    "name", ["out.npz", "out.csv", "out.txt", "out.pt", "out.h5.gz", "out.JSON"]
)
def test_a_name_that_promises_another_format_is_refused(embed, name):
    write_lines("in.txt")
    assert "Name the output .h5" in embed(f"in.txt {name}", 1)
    assert files.names() == ["in.txt"]


@pytest.mark.parametrize("name", ["out.h5", "out.parquet"])
def test_forget_sentences_stores_no_text(embed, name):
    write_lines("in.txt", ["a confidential remark"])
    embed(f"in.txt {name}")
    assert b"confidential" in Path(name).read_bytes()
    embed(f"in.txt {name} --forget-sentences --overwrite")
    assert b"confidential" not in Path(name).read_bytes()


def test_a_folder_is_read_in_sorted_order_and_gets_no_output(embed, encoder):
    os.mkdir("in")
    write_lines("in/b.txt", LINES[3:6])
    write_lines("in/a.txt", LINES[:3])
    embed("in out.h5")
    assert_close(vectors("out.h5"), encoder.embed(LINES[:6]), "exact")
    assert "would be read as part of in" in embed("in in/out.h5", 1)


def test_float16_is_float32_rounded(embed):
    write_lines("in.txt", LINES[:9])
    embed("in.txt full.h5 --pooling mean")
    embed("in.txt half.h5 --pooling mean --output-dtype float16")
    embed("in.txt half.npy --pooling mean --output-dtype float16")
    for half in (np.stack(vectors("half.h5")), np.load("half.npy")):
        assert half.dtype == np.float16
        assert_close(half, np.stack(vectors("full.h5")).astype(np.float16), "exact")


def test_float16_never_holds_infinity(embed, tmp_path):
    model = seeded_model(TINY)
    model.weights[TOKEN_PROJECTION.bias][0] = 1e6
    write_lines("in.txt", ["", "a"])
    folder = write_folder(model, tmp_path / "loud")
    printed = embed("in.txt out.h5 --output-dtype float16", 1, folder)
    assert "line 2: its vectors are too large" in printed


def test_an_empty_corpus(embed, encoder):
    write_lines("in.txt", [])
    assert "0 records" in embed("in.txt out.h5")
    embed("in.txt out.npy --pooling mean")
    assert (datasets("out.h5"), sentence_index("out.h5")) == ({}, {})
    assert np.load("out.npy").shape == (0, encoder.dim)


def test_the_flags_of_allennlp_elmo(embed, encoder, tiny_folder, monkeypatch):
    rows, pack_chunk = [], batches.pack_chunk
    monkeypatch.setattr(batches, "pack_chunk", lambda *a: rows.append(len(a[0])) or pack_chunk(*a))
    write_lines("in.txt", LINES[:9])
    printed = embed(
        f"in.txt out.hdf5 --top --options-file {tiny_folder}/options.json --weight-file "
        f"{tiny_folder}/weights.hdf5 --batch-size 3 --cuda-device -1 --forget-sentences "
        "--file-friendly-logging",
        model=None,
    )
    assert max(rows) == 3
    assert sentence_index("out.hdf5") is None
    assert_close(vectors("out.hdf5"), encoder.embed(LINES[:9], "top"), "float32")
    assert "9/9" in printed
    assert "\r" not in printed


def test_the_bar_is_for_terminals(embed, monkeypatch):
    write_lines("in.txt", LINES[:9])
    assert "0/9" not in embed("in.txt piped.h5")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/9" in embed("in.txt shown.h5")
    assert embed("in.txt quiet.h5 --quiet") == ""


@pytest.mark.parametrize(
    ("flag", "warm_up"), [("--warm-up", True), ("--warm-up-file warm.txt", ["x y", "z"])]
)
def test_warm_up(embed, tiny_model, flag, warm_up):
    write_lines("in.txt", LINES[:3])
    write_lines("warm.txt", ["x y", "", "z"])
    embed(f"{flag} in.txt out.h5")
    expected = Encoder(tiny_model, warm_up=warm_up).embed(LINES[:3])
    assert_close(vectors("out.h5"), expected, "float32")


def test_texts_as_keys_lose_nothing(embed, encoder):
    long = "x" * 70_000
    keys = {
        "a %2F a .": "a / a .",
        "a %2F a .#2": "a / a .",
        "a %252F a .%232": "a %2F a .#2",
        "%2E": ".",
        "..": "..",
        "#1": "",
        "#2": "",
        "東京": "東京",
        "sentence_to_index": "sentence_to_index",
        long: long,
    }
    write_lines("in.txt", keys.values())
    embed("in.txt out.h5 --use-sentence-keys")
    expected = [{"original": text, "record": number} for number, text in enumerate(keys.values())]
    assert list(labels("out.h5").items()) == list(zip(keys, expected, strict=True))
    with h5py.File("out.h5") as file:
        stored = [file[key][...] for key in keys]
    assert_close(stored, encoder.embed(list(keys.values())), "float32")


def test_what_hdf5_cannot_store_stays_in_the_key(embed):
    write_lines("in.jsonl", [json.dumps("a\0b\ud800")])
    embed("in.jsonl out.h5 --use-sentence-keys")
    assert list(datasets("out.h5")) == ["a%00b%ED%A0%80"]


def test_proteins(embed, encoder):
    fasta = ">sp|P1|A_HUMAN kinase\nmkv\nLA\n>d/1-3 one\nMKV\n>d/1-3 two\n\n"
    Path("in.fasta.gz").write_bytes(gzip.compress(fasta.encode()))
    embed("in.fasta.gz out.h5 --layers sum")
    embed("in.fasta.gz out.npy --layers sum --pooling mean")

    residues = [list("MKVLA"), list("MKV"), []]
    assert list(labels("out.h5")) == ["P1", "d%2F1-3", "d%2F1-3#2"]
    assert labels("out.h5")["d%2F1-3#2"] == {
        "original": "d/1-3",
        "record": 2,
        "header": "d/1-3 two",
    }
    assert_close(vectors("out.h5"), encoder.embed(residues, "sum"), "float32")
    assert record("out.npy")["ids"] == ["P1", "d/1-3", "d/1-3"]
    assert_close(np.load("out.npy"), encoder.encode(residues, "sum"), "float32")


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("in", "I ate .\n", ""),
        ("in.CONLLU", "# text = I ate.\n1\tI\t_\n2\tate\t_\n3\t.\t_\n", ""),
        ("in.txt", "PRP I\nVBD ate\n. .\n", "--format conll --column 2"),
        ("in.jsonl", '{"id": 7, "words": ["I", "ate", "."]}', "--column words --id-column id"),
        ("in.csv", "id,body\n7,I ate .\n", "--column body --id-column id"),
        ("in.tsv", "7\tI ate .\n", "--column 2 --no-header"),
    ],
)
def test_each_format_from_a_file_and_from_a_pipe(embed, encoder, monkeypatch, name, text, flags):
    Path(name).write_text(text)
    embed(f"{name} out.h5 {flags}")
    assert list(datasets("out.h5")) == ["7" if "--id-column" in flags else "0"]
    assert_close(vectors("out.h5"), encoder.embed(["I ate ."]), "float32")

    files.pipe(monkeypatch, gzip.compress(text.encode("utf-16")))
    embed(f"- piped.h5 {flags} --format {record('out.h5')['settings']['format']}")
    assert files.contents("piped.h5")[:3] == files.contents("out.h5")[:3]
    assert record("piped.h5")["input"] == {**record("out.h5")["input"], "name": "-"}


@pytest.mark.parametrize(
    ("flags", "line", "tokens"),
    [
        ("--tokenizer chars", "東京 ab", "東 京 a b"),
        ("--tokenizer moses", 'Dr. Li\'s "R&D" (<5%).', 'Dr. Li \'s " R & D " ( < 5 % ) .'),
        ("--tokenizer moses --language fr", "l'eau, oui", "l' eau , oui"),
    ],
)
def test_tokenizers(embed, encoder, flags, line, tokens):
    write_lines("in.txt", [line])
    embed(f"in.txt out.h5 {flags}")
    assert_close(vectors("out.h5"), encoder.embed([tokens]), "float32")


@pytest.mark.parametrize("flags", ["", "--use-sentence-keys"])
def test_shards_add_up_to_the_whole(embed, flags):
    write_lines("in.txt", LINES[:10] * 2)
    embed(f"in.txt whole.h5 {flags}")
    whole = list(datasets("whole.h5").items())
    for shard in range(3):
        embed(f"in.txt {shard}.h5 --shard {shard}/3 {flags}")
        assert list(datasets(f"{shard}.h5")) == [key for key, _ in whole[shard::3]]
        assert_close(vectors(f"{shard}.h5"), [values for _, values in whole[shard::3]], "float32")
    assert "0 records" in embed("in.txt none.h5 --shard 25/30")


def test_a_large_index_reads_as_a_small_one_does(embed, monkeypatch):
    write_lines("in.txt", [*LINES, "Zürich"])
    embed("in.txt small.h5")
    monkeypatch.setattr(hdf5, "_MAX_VARIABLE_INDEX_BYTES", 100)
    embed("in.txt large.h5")
    with h5py.File("large.h5") as file:
        assert file["sentence_to_index"].dtype.kind == "S"
    assert files.contents("large.h5") == files.contents("small.h5")
    monkeypatch.setattr(hdf5, "_MAX_INDEX_BYTES", 200)
    assert "sentence_to_index is left out" in embed("in.txt huge.h5")


def test_the_output_says_how_it_was_made(embed, tiny_folder):
    write_lines("in.txt", LINES[:2])
    embed("in.txt out.h5 --layers 0,2 --pooling max --backend torch --warm-up")
    made = record("out.h5")
    assert made["version"] == 1
    assert made["model"]["name"] == tiny_folder.name
    assert made["model"]["fingerprint"] == fingerprint(load_model(tiny_folder))
    wanted = {"layers": [0, 2], "pooling": "max", "backend": "torch", "warm_up": True}
    assert wanted.items() <= made["settings"].items()


def test_a_fingerprint_follows_every_tensor_and_the_config(tiny_model):
    config, weights, vocabulary = tiny_model.config, tiny_model.weights, tiny_model.vocabulary
    prints = [fingerprint(tiny_model)]
    prints.append(fingerprint(Model(replace(config, cell_clip=2.0), weights, vocabulary)))
    for name, tensor in weights.items():
        changed = tensor.clone()
        changed.view(torch.int32).view(-1)[-1] ^= 1
        for other in (changed, tensor.flip(0), tensor.flip(-1))[: 1 + min(2, tensor.ndim)]:
            if not other.equal(tensor):
                prints.append(fingerprint(Model(config, {**weights, name: other}, vocabulary)))
    assert len(set(prints)) == len(prints) > 2 * len(weights)


def test_a_link_keeps_pointing_at_the_output(embed):
    write_lines("in.txt", LINES[:2])
    os.symlink("elsewhere/deep/out.h5", "link.h5")
    embed("in.txt link.h5")
    assert Path("link.h5").is_symlink()
    assert len(datasets("elsewhere/deep/out.h5")) == 2


def test_the_digest_is_that_of_format_1(embed):
    Path("in.jsonl").write_text(json.dumps({"id": "é", "text": ["it's", '"']}))
    embed("in.jsonl out.h5 --id-column id")
    stored = ascii((["it's", '"'], "é", None)).encode()
    assert record("out.h5")["input"]["digest"] == hashlib.sha256(stored).hexdigest()


@pytest.mark.parametrize(
    "stream", ["a broken pipe", pytest.param("closed", marks=pytest.mark.slow)]
)
def test_a_job_outlives_its_standard_error(embed, tiny_folder, stream):
    write_lines("in.txt")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "elmo_fast", "embed", "in.txt", "out.h5", "--model"]
    status = subprocess.call(
        [*command, tiny_folder, "--file-friendly-logging"],
        stdout=writing,
        stderr=writing,
        preexec_fn=(lambda: os.closerange(1, 3)) if stream == "closed" else None,
    )
    os.close(writing)
    assert status == 0
    embed("in.txt heard.h5")
    assert files.contents("out.h5") == files.contents("heard.h5")


def test_a_folder_of_text_loses_no_file_and_gains_none(embed):
    os.mkdir("in")
    for name in "a.txt", "b.md", "c":
        write_lines(f"in/{name}", ["Rain fell"])
    assert "3 records" in embed("in out.h5")
    assert "in/c would be read as part of in" in embed("in warm.h5 --warm-up-file in/c", 1)
    write_lines("in/d.txt", [f"{number}\tRain fell" for number in range(5)])
    assert "d.txt: '0\\tRain fell' looks like a row of a table" in embed("in table.h5", 1)


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("in.jsonl", ['["It rained .", "pos"]', '["We left .", "neg"]'], "a whole sentence"),
        ("in.csv", ["text", "__label__a Rain fell", "__label__b We left"], "fastText label"),
        ("in.txt", ["0, Rain fell", "1, We left", "0, It shut"], "starts with a label"),
        ("in.jsonl", [*['["a"]'] * 99, '["We", "", ""]'], "line 100: the tokens are padded"),
    ],
)
def test_labels_and_padding_are_not_embedded(embed, name, lines, message):
    write_lines(name, lines)
    assert message in embed(f"{name} out.h5", 1)
    assert files.names() == [name]


def test_a_new_id_begins_a_new_sentence(embed):
    write_lines("in.csv", ["doc,sent,word", "a,1,The", "a,1,ferry", "b,1,We", "b,1,left"])
    assert "2 records" in embed("in.csv out.h5 --sentence-column sent --id-column doc")

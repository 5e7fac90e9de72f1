"""A folder as the input: its files in sorted order, as one corpus."""

import gzip
import os

import pytest

from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.corpus.readers.formats import Reading
from tests.corpus.files import read_contents, read_records


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


def test_sorted_order_without_what_is_not_data(tmp_path):
    data = {"b.txt": "3\n4", "a/z.txt.gz": gzip.compress(b"2\n"), "a/y.txt": "1", "c.txt": ""}
    fill(tmp_path, data | {".DS_Store": b"\0", "README.md": "About", ".git/HEAD": "x"})
    assert read_contents(tmp_path) == ["1", "2", "3", "4"]
    assert Reading().files(tmp_path) == [tmp_path / name for name in sorted(data)]


def test_each_table_has_its_own_header_and_the_rows_run_on(tmp_path):
    fill(tmp_path, {"a.csv": "id,text\n1,a b\n,\n2,c d\n", "b.csv": "text;id\ne f;3\n"})
    records = read_records(tmp_path, id_column="id")
    assert [(r.id, r.line, r.row) for r in records] == [("1", 2, 0), ("2", 4, 2), ("3", 2, 3)]
    sources = [source.name for block in Reading("csv").blocks(tmp_path) for source in block.sources]
    assert sources == ["a.csv", "a.csv", "b.csv"]


def test_mixed_formats_need_a_choice(tmp_path):
    fill(tmp_path, {"a.conllu": "1\tRain\n", "a.txt": "Rain", "stats.xml": "<a/>"})
    with pytest.raises(InputError, match=r"mixes formats.* --format"):
        read_records(tmp_path)
    assert [list(block.contents) for block in Reading("conllu").blocks(tmp_path)] == [[["Rain"]]]


def test_errors_name_the_file(tmp_path):
    with pytest.raises(InputError, match="has no file to read"):
        read_records(tmp_path)
    fill(tmp_path, {"a.txt": "a\n", "b.txt": b"b\ncaf\xe9\n"})
    with pytest.raises(InputError, match=r"b\.txt, line 2"):
        read_records(tmp_path)
    os.symlink(tmp_path, tmp_path / "again")
    with pytest.raises(InputError, match="again: this link leads back"):
        read_records(tmp_path)

"""Whatever is written in a format is read back, however the file was saved."""

import csv
import gzip
import io
import json
import textwrap
from contextlib import closing
from unittest.mock import patch
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elmo_fast import decoding
from elmo_fast.corpus.keys import Keys
from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.decoding import MAX_CHARACTERS
from tests.corpus.files import read_records

pytestmark = pytest.mark.filterwarnings("error")

# `str.splitlines` ends a line at each of these, and a file does not.
FALSE_ENDS = "\x0b\x0c\x1c\x1d\x1e\x85\u2028\u2029"
WORDS = st.text("abÉß東🙂#>%/.,;|\"'\\-1", min_size=1, max_size=6)
LINES = st.text(f'ab東🙂"#, \t{FALSE_ENDS}', max_size=12)
SENTENCES = st.lists(st.lists(WORDS, min_size=1, max_size=5), min_size=1, max_size=5)


def gzipped(data):
    """With no timestamp, which would give each xdist worker other test ids."""
    return gzip.compress(data, mtime=0)


@st.composite
def savers(draw):
    encoding = draw(st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]))
    mark = "\ufeff" if encoding != "utf-8" or draw(st.booleans()) else ""
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    drops_last_end, compresses = draw(st.booleans()), draw(st.booleans())

    def save(text):
        if drops_last_end and text != "\n" and not text.endswith("\n\n"):
            text = text.removesuffix("\n")
        data = (mark + text.replace("\n", end)).encode(encoding)
        return gzipped(data) if compresses else data

    return save


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("readers") / "corpus"

    def records(data, format="text", **options):
        return read_records(path, data, format=format, **options)

    return records


def contents(records):
    return [record.content for record in records]


@given(st.lists(LINES, max_size=8), savers(), st.sampled_from([1, 7, 1000]))
def test_text(read, lines, save, block_characters):
    with patch.object(decoding, "BLOCK_CHARACTERS", block_characters):
        records = read(save("".join(f"{line}\n" for line in lines)))
    assert [(record.line, record.content) for record in records] == list(enumerate(lines, 1))


@given(SENTENCES, savers(), st.sampled_from(["conllu", "conll"]))
def test_conllu(read, sentences, save, format):
    def row(number, form):
        return "\t".join([number, form, *"_" * 8]) + "\n"

    text = ""
    for words in sentences:
        text += "# sent_id = 1\n" + row("1-2", "joined")
        text += "".join(row(str(n), word) for n, word in enumerate(words, 1))
        text += row(f"{len(words)}.1", "elided") + "\n"
    assert contents(read(save(text), format)) == sentences


@given(SENTENCES, savers(), st.sampled_from([" ", "\t", "   "]), st.sampled_from(["\n", " \n\n"]))
def test_conll_columns(read, sentences, save, gap, blank):
    text = "-DOCSTART- -X- O\n\n"
    for words in [["EU"], *sentences]:
        text += "".join(gap.join([word, word * 2, "O"]) + "\n" for word in words) + blank
    assert contents(read(save(text), "conll"))[1:] == sentences
    doubled = [[word * 2 for word in words] for words in sentences]
    assert contents(read(save(text), "conll", column="2"))[1:] == doubled


@given(st.lists(LINES | st.lists(WORDS), max_size=5), savers(), st.booleans())
def test_json_lines(read, texts, save, escaped):
    objects = ({"n": n, "body": text} for n, text in enumerate(texts))
    text = "".join(json.dumps(each, ensure_ascii=escaped) + "\n\n" for each in objects)
    records = read(save(text), "jsonl", column="body", id_column="n")
    assert [(r.id, r.content) for r in records] == [(str(n), t) for n, t in enumerate(texts)]


@given(
    st.lists(st.text('ab東",;|\t\n ', max_size=12), min_size=1, max_size=6),
    savers(),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "Reviews\n", "Reviews, 2024; all\n,,\n", "sep={}\n"]),
    st.permutations(["id", "text", "label"]),
)
def test_tables(read, texts, save, delimiter, quoting, title, columns):
    table = io.StringIO()
    writer = csv.DictWriter(
        table, columns, delimiter=delimiter, quoting=quoting, lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({"id": n, "text": text, "label": "x"} for n, text in enumerate(texts))
    data = save(title.format(delimiter) + table.getvalue())
    try:
        records = read(data, "csv", column="text", id_column="id")
    except InputError as error:
        if delimiter != "\t" or "--csv-quotes" not in str(error):
            raise
        records = read(data, "csv", column="text", id_column="id", csv_quotes=True)
    assert [(r.id, r.content) for r in records] == [(str(n), t) for n, t in enumerate(texts)]


@given(st.lists(st.text("ACDEFGHX", max_size=40), max_size=5), savers(), st.integers(1, 50))
def test_fasta(read, proteins, save, width):
    text = "; a comment\n"
    for number, residues in enumerate(proteins):
        lines = textwrap.wrap(residues.lower() if width % 2 else residues, width)
        text += (
            f">p{number} a > b\n" + "".join(f"{line} \n" for line in lines) + "\n" * (number % 2)
        )
    records = read(save(text), "fasta")
    assert [(r.id, r.content) for r in records] == [(f"p{n}", p) for n, p in enumerate(proteins)]


@given(
    st.binary(max_size=40) | st.text('12\t\n ,"{}[]:>#-.text', max_size=60),
    st.sampled_from(
        [(name, {}) for name in ("text", "conllu", "conll", "jsonl", "json", "csv", "tsv", "fasta")]
        + [(name, {"header": True, "column": "1"}) for name in ("conll", "csv", "tsv")]
        + [(name, {"no_header": True, "column": "2"}) for name in ("conll", "csv", "tsv")]
    ),
)
def test_any_file_is_read_or_refused_by_name(read, data, reading):
    format, options = reading
    try:
        outcome = [record.line for record in read(data, format, **options)]
    except InputError as error:
        outcome = str(error)
    assert "corpus" in outcome if isinstance(outcome, str) else outcome == sorted(outcome)


@given(st.lists(st.text("a/%#.2F\0", max_size=3), max_size=30))
def test_keys_are_plain_distinct_and_reversible(names):
    with closing(Keys()) as keys:
        made = [keys.next(name) for name in names]
    assert len(set(made)) == len(made)
    assert not any("/" in key or "\0" in key or key in ("", ".") for key in made)
    assert [unquote(key.partition("#")[0]) for key in made] == names


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        ("café\n".encode("cp1252"), {"encoding": "cp1252"}, ["café"]),
        ("a b\nc\n".encode("utf-16-le"), {}, ["a b", "c"]),
        ("नमस्ते\n".encode("utf-16-le"), {"encoding": "utf-16"}, ["नमस्ते"]),
        ("a b c d e f\n".encode("utf-32-le"), {}, ["a b c d e f"]),
        ("a b\nc\n".encode("utf-16-be"), {"encoding": "utf-16"}, ["a b", "c"]),
        ("東京\n".encode("utf-16-le"), {"encoding": "UTF16"}, ["東京"]),
        ("é\n".encode("utf-8-sig"), {"encoding": "cp1252"}, ["é"]),
        ("a\0b \x1b[0m é\n", {}, ["a\0b \x1b[0m é"]),
        ("\ufeffa\n\ufeffb\n", {}, ["a", "b"]),
        (gzipped(b"a\n") + gzipped(b"b\n"), {}, ["a", "b"]),
        ("# X\nNew\xa0York X\n", {"format": "conll"}, [["#", "New\xa0York"]]),
        ("Bergen\tB-LOC\n\tO\nwon\tO\n", {"format": "conll"}, [["Bergen", "", "won"]]),
        ("a X O\n X O\n\n X O\n# X O\n", {"format": "conll"}, [["a", ""], ["", "#"]]),
        ("a O\nO\nNew York B-LOC\nb O\n", {"format": "conll"}, [["a", "", "New York", "b"]]),
        ("O\ta\nO\t\n", {"format": "conll", "column": "2"}, [["a", ""]]),
        ("\ta\tO\n\tb\tO\n", {"format": "conll"}, [["a", "b"]]),
        ("WORD\tTAG\nRain\tO\n", {"format": "conll"}, [["Rain"]]),
        ("label token\n\nNN Rain\n", {"format": "conll"}, [["Rain"]]),
        ("TOKEN\tCOARSE\nRain\tO\n", {"format": "conll"}, [["Rain"]]),
        ("Wort Art\nRegen NN\n", {"format": "conll", "header": True}, [["Regen"]]),
        ("Word O\nspread O\n", {"format": "conll"}, [["Word", "spread"]]),
        ("word tag\na b\n", {"format": "conll", "no_header": True}, [["word", "a"]]),
        ("1\tO\n2\tO\n", {"format": "conll"}, [["1", "2"]]),
        ("1 CD\n2 CD\n\nRain NN\n", {"format": "conll"}, [["1", "2"], ["Rain"]]),
        (">a\n---AYggIA-QR\n>b\n..MK*\n", {"format": "fasta"}, ["AYGGIAQR", "MK"]),
        ("#2\t1\n>ss_pred\nCH\n>ss_conf\n98\n>a\nMK\n", {"format": "fasta"}, ["MK"]),
        ('"a b"\n["c"]\n', {"format": "jsonl"}, ["a b", ["c"]]),
        ('{"text": null}\n{"text": 1.50}\n', {"format": "jsonl"}, ["", "1.50"]),
        ('id, Text \n1, "a, b"\n,\n\n2,\n', {"format": "csv"}, ["a, b", ""]),
        ('text\na, b\n""\n"c; d"\n', {"format": "csv"}, ["a, b", "", "c; d"]),
        ("id;text;\n1;a, b, c;\n2;d, e, f;\n", {"format": "csv"}, ["a, b, c", "d, e, f"]),
        ("1,a\n2,b\n", {"format": "csv", "column": "2", "no_header": True}, ["a", "b"]),
        ('id,text\n1,"a\n', {"format": "csv", "keep_quotes": True}, ['"a']),
        (
            'id\ttext\n1\t" Hi\n2\tbye "\n3\t" a "\n4\t"b," he said\n5\t"c\n',
            {"format": "tsv"},
            ['" Hi', 'bye "', '" a "', '"b," he said', '"c'],
        ),
        (
            'id\tfirst\tsecond\tlabel\n1\t"The gate stays shut.\tIt is shut, for now."\tyes\n',
            {"format": "tsv", "column": "second"},
            ['It is shut, for now."'],
        ),
        (
            "Good , but slow\nFine , thanks\n",
            {"format": "tsv", "column": "1", "no_header": True},
            ["Good , but slow", "Fine , thanks"],
        ),
        (f'id,text\n1,"{"a" * 200_000}"\n', {"format": "csv"}, ["a" * 200_000]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_files_as_they_come(read, data, options, expected):
    assert contents(read(data, **options)) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["P1", "1AB_1|Chain"]),
        ({"id_field": 1}, ["P1", "Chain A"]),
        ({"id_field": 0, "split_char": " "}, ["tr|P1|X", "1AB_1|Chain"]),
        ({"id_field": -1}, ["tr|P1|X y", "1AB_1|Chain A"]),
    ],
)
def test_fasta_ids(read, options, expected):
    records = read(">tr|P1|X y\nM\n> 1AB_1|Chain A\nK\n", "fasta", **options)
    assert [record.id for record in records] == expected


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"a\n" * 90_000 + b"\xe9\n", {}, "line 90001: .* --encoding"),
        (gzipped(b"a b\n" * 9)[:-9], {}, "compressed data is damaged"),
        ("नमस्ते\n".encode("utf-16-le") * 9, {}, "line 1: .* not UTF-8 .* --encoding"),
        ("こんにちは世界\n".encode("iso2022_jp"), {}, "--encoding iso-2022-jp"),
        ("a\r\nb\r".encode("utf-16") + b"\0\xd8a\0", {}, "line 3: .* not valid UTF-16"),
        (b"PK\x03\x04", {"format": "csv"}, "a spreadsheet"),
        ("a\n" + "b" * (MAX_CHARACTERS + 1), {}, "line 2: .* limit of 2,000,000"),
        (">a\n" + ("M" * 99_999 + "\n") * 21, {"format": "fasta"}, "line 1: .* limit"),
        (("M" * 99_999 + "\n") * 21, {"format": "conll"}, "line 1: .* limit"),
        ('a,text\n1,"' + ("M" * 99_999 + "\n") * 21, {"format": "csv"}, "line 2: .* limit"),
        ("MKV\n", {"format": "fasta"}, "line 1: expected a '>' header"),
        (">a\nMKV>b\n", {"format": "fasta"}, "line 1: '>' is not a residue, .*MKV>b"),
        (">a\nM\n", {"format": "fasta", "id_field": 1}, "line 1: .* no field 1"),
        ("EU NNP\n", {"format": "conllu"}, "line 1: .* --format conll"),
        ("1\ta\n1\tb\n", {"format": "conllu"}, "line 2: .* no blank line"),
        ("a X\nb\n", {"format": "conll", "column": "2"}, "line 2: there is no column 2"),
        ('{"text": "a"}\n{"text": ', {"format": "jsonl"}, "line 2: not JSON"),
        ('{"text": "a"}\n{"b": 1}', {"format": "jsonl"}, "line 2: there is no field 'text'"),
        ('{"b": 1}', {"format": "jsonl"}, r"--column, from \['b'\]"),
        ('{"text": [["a"]]}', {"format": "jsonl"}, "expected text or a list of tokens"),
        ('["a b"]\n["c d"]', {"format": "jsonl"}, "seem to be sentences"),
        ("[" * 100_000, {"format": "jsonl"}, "nested too deeply"),
        ("a,b\n1,2\n", {"format": "csv"}, r"--column, from \['a', 'b'\]"),
        ("T\na,b\n1,2\n", {"format": "csv", "column": "c"}, r"no column 'c' among \['a', 'b'\]"),
        ("kind,b\ntext,x\nimage,y\n", {"format": "csv"}, r"--column, from \['kind', 'b'\]"),
        ("1,a\n2,b\n", {"format": "csv", "no_header": True}, "choose a column"),
        ("text,text\n1,2\n", {"format": "csv"}, "2 columns are called 'text'"),
        ("id,text\n1,a, b\n", {"format": "csv"}, "line 2: the row has 3 cells"),
        ("id,text\n1,a\n2\n", {"format": "csv"}, "line 3: the row has 1 cells"),
        ('id,text\n1,"a\n2,b\n', {"format": "csv"}, "line 2: the quotes do not pair up"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_files_name_the_cause(read, data, options, message):
    with pytest.raises(InputError, match=message):
        read(data, **options)


def test_conllu_gives_columns_and_comments_beside_the_words(read):
    text = (
        "# newdoc id = d\n# sent_id = a\n1-2\tIt's\t_\n1\tIt\tit\n2\t's\tbe\n\n"
        "# sent_id = b\n1\tYes\tyes\n"
    )
    records = read(text, "conllu", other_columns=("LEMMA", "sent_id", "newdoc id"))
    assert [r.cells for r in records] == [(["it", "be"], "a", "d"), (["yes"], "b", None)]
    with pytest.raises(InputError, match=r"no column 'stem' among .*'lemma'.*'sent_id'"):
        read(text, "conllu", other_columns=("stem",))


def test_conll_gives_columns_by_number_or_by_its_header(read):
    [record] = read("WORD TAG\nRain O\nOslo B-LOC\n", "conll", other_columns=("tag", "1"))
    assert record.cells == (["O", "B-LOC"], ["Rain", "Oslo"])


def test_a_word_list_keeps_marks_that_a_corpus_drops():
    data = "\ufeffa\r\n\ufeffb".encode()
    assert decoding.decode(data) == "a\nb"
    assert decoding.decode(data, keep_inner_marks=True) == "a\n\ufeffb"

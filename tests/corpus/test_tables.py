"""CSV and TSV never lose or change a row: they are read rightly, or refused."""

import pytest

from elmo_fast.corpus.readers.errors import InputError
from tests.corpus.files import read_contents, read_records

pytestmark = pytest.mark.filterwarnings("error")

HEADERLESS = "1,great film\n0,dull film\n"
STRAY_NOTE = "review,\n" + "Good,\n" * 19 + "text,a note\nBad,\n"
USES = 'lemma\tcontext\tindexes\nshut\t"It is shut."\t7:11\nno\tShe said "no" there\t10:12\n'
WORDS = "Sentence #,Word,Tag\nSentence: 1,The,O\n,ferry,O\nSentence: 2,Oslo,B-LOC\n,,O\n,won,O\n"


def short(value):
    return repr(value)[:30]


@pytest.mark.parametrize(
    ("name", "data", "options", "expected"),
    [
        ("a.csv", HEADERLESS, {"column": "2", "no_header": True}, ["great film", "dull film"]),
        ("a.csv", HEADERLESS, {"column": "2", "header": True}, ["dull film"]),
        ("a.csv", "id,text\n1,Good\n", {"column": "2"}, ["Good"]),
        ("a.csv", "id,body\n1,Good\n", {"column": "2", "id_column": "id"}, ["Good"]),
        ("a.csv", "1, Good\n2, Bad\n", {"column": "2", "no_header": True}, [" Good", " Bad"]),
        ("a.csv", "1;a, b\n2;c, d\n", {"column": "2", "no_header": True}, ["a, b", "c, d"]),
        ("a.csv", "review\nGood; cheap\n", {"column": "1", "header": True}, ["Good; cheap"]),
        ("a.csv", "review\nGood\ntext\nBad\n", {"column": "review"}, ["Good", "text", "Bad"]),
        ("a.csv", "review\n\ntext\nBad\n", {"header": True}, ["text", "Bad"]),
        ("a.csv", STRAY_NOTE, {"column": "review"}, ["Good"] * 19 + ["text", "Bad"]),
        ("a.csv", "Reviews,,\n\nid,text,n\n1,Good,2\n", {}, ["Good"]),
        ("a.csv", "Reviews\nBy:,Ann\nid,text,n\n1,Good,2\n", {}, ["Good"]),
        ("a.csv", "Text\n\nid;text\n1;Good\n", {"skip_rows": 2}, ["Good"]),
        ("a.csv", "id,text\n1,Good\nid,text\n2,Bad\n", {}, ["Good", "Bad"]),
        ("a.csv", 'n,text\n"1,5", two spaces  \n', {}, [" two spaces  "]),
        ("a.csv", "\n,,\n", {}, []),
        ("uses.csv", USES, {"column": "context"}, ['"It is shut."', 'She said "no" there']),
        ("a.tsv", 'id\ttext\n1\t"a ""b"""\n2\t"c"\n', {}, ['a "b"', "c"]),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n', {}, ["a\nb"]),
        ("a.tsv", '"id"\t"text"\n1\t"a"\n', {}, ["a"]),
        ("a.tsv", 'id\ttext\n1\t"a, b"\n2\t"c, d"\n3\te\n', {}, ["a, b", "c, d", "e"]),
        (
            "wic.tsv",
            'go\tV\t2-0\t" Do go , " he said\tGo\ngo\tV\t0-0\t" Go "\tGo\n',
            {"column": "4", "no_header": True},
            ['" Do go , " he said', '" Go "'],
        ),
        ("a.csv", "word,count\nthe,9\n.,8\nrain,2\n", {"column": "word"}, ["the", ".", "rain"]),
        ("a.csv", "word,sentence\na,a 1 b c\nb,a 1 b c\n", {"column": "word"}, ["a", "b"]),
        (
            "a.csv",
            WORDS,
            {"sentence_column": "Sentence #"},
            [["The", "ferry"], ["Oslo", "", "won"]],
        ),
        (
            "a.tsv",
            "1\ta\n1\tb\n\n2\tc\n",
            {"sentence_column": "1", "column": "2", "no_header": True},
            [["a", "b"], ["c"]],
        ),
        (
            "a.csv",
            WORDS,
            {"column": "Word", "format_is_stated": True},
            ["The", "ferry", "Oslo", "", "won"],
        ),
    ],
    ids=short,
)
def test_a_table_is_read(tmp_path, name, data, options, expected):
    assert read_contents(tmp_path / name, data, **options) == expected


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("a.csv", HEADERLESS, {"column": "2"}, "great film.* --header or --no-header"),
        ("a.csv", "review\nGood; cheap\nBad; slow\n", {"column": "1"}, "--header or --no-header"),
        ("a.csv", "Good; cheap\nBad; slow\n", {"column": "1", "no_header": True}, "--delimiter"),
        ("a.csv", "1,5;a\n2,5;b\n", {"column": "2", "no_header": True}, "--delimiter"),
        ("a.csv", "review\nGood\ntext\nBad\n", {}, "--header"),
        ("a.csv", STRAY_NOTE, {}, "line 21: .* may be data"),
        ("a.csv", STRAY_NOTE.replace("text", "Fine"), {}, r"--column, from \['review', ''\]"),
        ("a.csv", ",review\n0,text\n1,Bad\n", {"column": "text"}, "may be data"),
        ("a.csv", "kind,b\ntext,x\nimage,y\n", {"column": "text"}, "may be data"),
        ("a.csv", "Text\n\nid;text\n1;Good\n", {}, "--skip-rows 2"),
        ("a.tsv", "text\nGood\tnote\n", {}, "line 2: the row has 2 cells"),
        ("a.tsv", 'id\ttext\n1\t"It is shut, for now."\n2\tFine\n', {}, "--keep-quotes"),
        ("a.tsv", 'id\ttext\n1\t"a ""b"""\n2\tsay "c"\n', {}, "--keep-quotes"),
        (
            "a.tsv",
            'id\ttext\n1\t"a\nb"\n' + "2\tc\n" * 2000 + '3\tsay "d"\n',
            {},
            "line 2004: earlier cells .* --keep-quotes",
        ),
        ("a.csv", WORDS, {}, "--sentence-column"),
        ("a.csv", WORDS, {"column": "Word"}, "'The', 'ferry'.* --sentence-column"),
        ("a.csv", "sentence,word\n1,The\n1,ferry\n", {}, "--sentence-column"),
        ("a.tsv", "a\tX\n.\tX\nb\tX\n.\tX\n", {"column": "1", "no_header": True}, "--sentence-col"),
        ("a.csv", "n,word\n,The\n", {"sentence_column": "n"}, "line 2: .* nothing in"),
        ("a.csv", "id,text\n1,a\n", {"other_columns": ("n",)}, r"'n' among \['id', 'text'\]"),
    ],
    ids=short,
)
def test_a_doubtful_table_is_refused(tmp_path, name, data, options, message):
    with pytest.raises(InputError, match=message):
        read_records(tmp_path / name, data, **options)


def test_other_cells_count_the_characters_of_the_text_as_it_was_saved(tmp_path):
    data = 'text,span\r\n" a\r\nbank ",4:8\r\n'
    [record] = read_records(tmp_path / "a.csv", data, other_columns=("span",))
    assert (record.content[4:8], record.cells) == ("bank", ("4:8",))


def test_a_sentence_has_its_first_rows_id_and_a_cell_for_each_word(tmp_path):
    options = {"sentence_column": "1", "id_column": "1", "other_columns": ("Tag",)}
    records = read_records(tmp_path / "a.csv", WORDS, **options)
    assert [(r.line, r.id, r.cells) for r in records] == [
        (2, "Sentence: 1", (["O", "O"],)),
        (4, "Sentence: 2", (["B-LOC", "O", "O"],)),
    ]

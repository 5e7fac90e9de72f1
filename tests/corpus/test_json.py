"""JSON Lines and JSON documents give the same records, however they are laid out."""

import json

import pytest

from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.decoding import MAX_CHARACTERS
from tests.corpus.files import read_contents, read_records

pytestmark = pytest.mark.filterwarnings("error")

COLUMNS = {"text": ["It rained .", "We left ."], "label": [1, 0]}
QUESTIONS = [{"id": "q1", "question": "Did it ?"}, {"id": 2, "question": "When ?"}]
SQUAD = {
    "version": 2,
    "data": [
        {"title": "Rain", "paragraphs": [{"qas": QUESTIONS, "context": "It rained ."}]},
        {"title": "Snow", "paragraphs": [{"qas": [], "context": "It snowed ."}]},
    ],
}
layouts = pytest.mark.parametrize("indent", [None, 2])


@layouts
@pytest.mark.parametrize(
    ("value", "column", "expected"),
    [
        (["cat", "dog", "fish"], None, ["cat", "dog", "fish"]),
        ([], None, []),
        (["🙂", "\\ud83d a b"], None, ["🙂", "\\ud83d a b"]),
        ([["New York", "slept"], ["Yes"]], None, [["New York", "slept"], ["Yes"]]),
        ([{"text": "A ] or a ["}, {"text": None}, {"text": 1.5}], None, ["A ] or a [", "", "1.5"]),
        ({"tokens": ["New York"], "n": 1}, "tokens", [["New York"]]),
        (COLUMNS, "text[]", ["It rained .", "We left ."]),
        ({"sentences": [["a", "b"], ["c"]]}, "sentences[]", [["a", "b"], ["c"]]),
        ({"question": {"stem": "Rain fell"}}, "question.stem", ["Rain fell"]),
        ({"question": None}, "question.stem", [""]),
        ({"question.stem": "Rain fell"}, "question.stem", ["Rain fell"]),
        ([{"a": [{"b": "x y"}, {"b": "z"}]}, {"a": []}], "a.b", ["x y", "z"]),
        (SQUAD, "data.paragraphs.context", ["It rained .", "It snowed ."]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_document_is_read(tmp_path, indent, value, column, expected):
    data = json.dumps(value, indent=indent)
    assert read_contents(tmp_path / "a.json", data, column=column) == expected


@layouts
@pytest.mark.parametrize(
    ("value", "column", "message"),
    [
        (COLUMNS, None, r"seem to be sentences.* --column 'text\[\]'"),
        (SQUAD, None, r"--column, from \['version', 'data'\]"),
        (SQUAD, "data", r"from \['data.title', 'data.paragraphs'\]"),
        (SQUAD, "data.text", r"no field 'text' among \['title', 'paragraphs'\]"),
        ({"sentences": [["a"]]}, "sentences", r"--column 'sentences\[\]'"),
        ([{"text": "a", "n": float("nan")}], None, "JSON has no NaN"),
        (["cut \ud83d"], None, "half a character"),
        ([{"sent_id": 1, "text": w} for w in "a.b."], None, "--sentence-column"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_document_is_refused(tmp_path, indent, value, column, message):
    with pytest.raises(InputError, match=message):
        read_records(tmp_path / "a.json", json.dumps(value, indent=indent), column=column)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.jsonl", '["New York", "slept"]\n', [["New York", "slept"]]),
        ("a.json", '["New York", "slept"]\n["Yes"]\n', [["New York", "slept"], ["Yes"]]),
        ("a.jsonl", '["It rained .", "We left ."]', ["It rained .", "We left ."]),
        ("a.jsonl", '[{"text": "a b"}]', ["a b"]),
        ("a.json", '{\n"text": "a b"\n}\n{\n"text": "c"\n}\n', ["a b", "c"]),
        ("a.json", " \n", []),
    ],
)
def test_either_layout_under_either_suffix(tmp_path, name, data, expected):
    assert read_contents(tmp_path / name, data) == expected


@layouts
def test_nested_ids_and_cells_come_from_around_the_text(tmp_path, indent):
    records = read_records(
        tmp_path / "a.json",
        json.dumps(SQUAD, indent=indent),
        column="data.paragraphs.qas.question",
        id_column="data.paragraphs.qas.id",
        other_columns=("version", "data.paragraphs.context", "data.paragraphs.qas"),
    )
    assert [(r.id, r.content, r.cells) for r in records] == [
        ("q1", "Did it ?", (2, "It rained .", QUESTIONS[0])),
        ("2", "When ?", (2, "It rained .", QUESTIONS[1])),
    ]


def test_only_the_first_record_must_have_the_other_columns(tmp_path):
    data = '{"text": "a b", "n": [1, 0.5, true]}\n{"text": "c"}\n'
    records = read_records(tmp_path / "a.jsonl", data, other_columns=("n",))
    assert [record.cells for record in records] == [([1, 0.5, True],), (None,)]
    with pytest.raises(InputError, match=r"no field 'm' among \['text', 'n'\]"):
        read_records(tmp_path / "a.jsonl", other_columns=("m",))


def test_one_line_may_be_past_the_limit_if_no_record_is(tmp_path):
    texts = ["a " * 50_000] * 25
    data = json.dumps({"images": texts, "notes": [{"caption": text} for text in texts]})
    assert read_contents(tmp_path / "a.json", data, column="notes.caption") == texts
    with pytest.raises(InputError, match="limit"):
        read_records(tmp_path / "a.json", json.dumps(["a" * (MAX_CHARACTERS + 1)]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('[\n{"text": "a"},\n{"b":\n1}\n]', "line 3: there is no field 'text'"),
        ('[\n"a",\n"b"\n"c"]', "line 4: not JSON"),
        ('[\n"a",\n"b', "line 3: not JSON"),
        ('[\n"a"]\n[\n"b"]', "line 3: there is more after the array"),
    ],
)
def test_an_error_in_a_document_names_its_line(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read_records(tmp_path / "a.json", data)

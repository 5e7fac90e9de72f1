"""Workbooks as Excel and the libraries store them, and small ones that unpack to a great deal."""

import datetime
import zipfile

import openpyxl
import pytest

from elmo_fast.corpus.readers import workbook
from elmo_fast.corpus.readers.errors import InputError
from tests.corpus.files import read_contents, read_records

pytestmark = pytest.mark.filterwarnings("error")

USUAL, STRICT = "schemas.openxmlformats.org/{}/2006/", "purl.oclc.org/ooxml/{}/"


@pytest.fixture
def save(tmp_path):
    """Saves a sheet for each list of rows, and then replaces pieces of the XML."""

    def saved(*sheets, changes=()):
        book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
        book.remove(book.active)
        for number, rows in enumerate(sheets, 1):
            sheet = book.create_sheet(f"s{number}")
            for row in rows:
                sheet.append(row)
        book.save(path)
        with zipfile.ZipFile(path) as file:
            parts = {name: file.read(name).decode() for name in file.namelist()}
        for old, new in changes:
            assert any(old in xml for xml in parts.values())
            parts = {name: xml.replace(old, new) for name, xml in parts.items()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
            for name, xml in parts.items():
                file.writestr(name, xml)
        return path

    return saved


def test_cells_of_every_type_under_a_title(save):
    cells = [" Good , but slow ", "007", 12, 0.5, True, datetime.date(2024, 2, 1), "NA"]
    path = save([["Reviews, 2024"], [], ["id", "text"], *enumerate(cells)])
    records = read_records(path, other_columns=("id",))
    assert [r.content for r in records] == [*cells[:2], "12", "0.5", "TRUE", "2024-02-01", "NA"]
    assert [r.cells for r in records] == [(str(n),) for n in range(7)]
    with pytest.raises(InputError, match="damaged"):
        read_records(path, path.read_bytes()[:200])


def test_a_stray_note_never_moves_the_header(save):
    path = save([["review"], *[["Good"]] * 19, ["text", "a note"], ["Bad"]])
    expected = ["Good"] * 19 + ["text", "Bad"]
    assert read_contents(path, column="review") == read_contents(path, header=True) == expected
    with pytest.raises(InputError, match="--header"):
        read_records(path)


def test_no_sheet_that_has_the_column_is_dropped(save):
    notes, first, second = [["About"], ["us"]], [["text"], ["Good"]], [["text"], ["Bad"]]
    assert read_contents(save(notes, first, [])) == ["Good"]
    path = save(first, notes, second)
    with pytest.raises(InputError, match=r"--sheet, from \['s1', 's3'\]"):
        read_records(path)
    assert read_contents(path, sheet="s3") == read_contents(path, sheet="3") == ["Bad"]


def test_a_word_in_each_row(save):
    path = save([["sentence_id", "word"], [1, "The"], [None, "ferry"], [2, "Yes"]])
    assert read_contents(path, sentence_column="sentence_id") == [["The", "ferry"], ["Yes"]]
    with pytest.raises(InputError, match="--sentence-column"):
        read_records(path, column="word")


@pytest.mark.parametrize("result", ["", "<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_text_that_was_stored_as_a_formula_and_a_formula_with_no_result(save, result):
    rows = [["text", "joined"], ["=) great film", "=A2&A2"]]
    path = save(rows, changes=[("</f>", f"</f>{result}")])
    assert read_contents(path) == ["=) great film"]
    with pytest.raises(InputError, match="row 2: the formula '=A2&A2' has no stored result"):
        read_records(path, column="joined")


def test_a_formula_gives_its_stored_result(save):
    changes = [("</f>", "</f><v>0</v>"), ('fullCalcOnLoad="1"', "")]
    assert read_contents(save([["text"], ["=1-1"]], changes=changes)) == ["0"]


def test_a_strict_workbook(save):
    names = ("spreadsheetml", "officeDocument")
    changes = [(USUAL.format(name), STRICT.format(name)) for name in names]
    assert read_contents(save([["text"], ["Good"]], changes=changes)) == ["Good"]


def test_an_escape_is_undone_once(save):
    path = save([["text"], ["a_x005F_x000D_b"], ["a_x000D_b"]])
    assert read_contents(path) == ["a_x000D_b", "a\rb"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('<row r="2"', '<row r="2000000000"'), "limit of 1,000 rows"),
        (("</sheetData>", "<row/>" * 1_000_000 + "</sheetData>"), "unpacks from"),
        (("</sheetData>", "</sheetData>" + "<si></si>" * 200), "over 100 distinct texts"),
    ],
    ids=["row", "size", "texts"],
)
def test_past_a_limit(save, monkeypatch, change, message):
    monkeypatch.setattr(workbook, "_MAX_STRINGS", 100)
    monkeypatch.setattr(workbook, "_MAX_ROWS", 1000)
    with pytest.raises(InputError, match=message):
        read_records(save([["text"], ["Good"]], changes=[change]))

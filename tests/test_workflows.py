"""What depends on the outside world, which no test can reach: GitHub's workflows, and links."""

import re
import runpy
from pathlib import Path

from tests.support.outside_data import outside_path

GITHUB = Path(__file__).parent.parent / ".github"


def test_no_workflow_names_a_retired_macos():
    texts = [path.read_text() for path in (GITHUB / "workflows").glob("*.yml")]
    versions = [int(version) for text in texts for version in re.findall(r"macos-(\d+)", text)]
    assert min(versions) >= 15


def test_every_job_of_the_tests_has_the_outside_data():
    settings, jobs = (GITHUB / "workflows" / "tests.yml").read_text().split("\njobs:\n")
    assert "ELMO_FAST_TEST_DATA:" in settings
    assert jobs.count('fetch_test_data.py "$ELMO_FAST_TEST_DATA"') == jobs.count("runs-on:") > 0


def test_the_fetched_treebank_gives_the_text_that_the_tests_read():
    lines = runpy.run_path(str(GITHUB / "fetch_test_data.py"))["lines"]
    ewt = outside_path("ewt")
    assert lines((ewt / "dev.conllu").read_bytes()) == (ewt / "dev.txt").read_bytes()


def test_the_manual_gives_no_link_that_is_known_to_be_dead():
    pages = [*GITHUB.parent.glob("*.md"), *GITHUB.parent.glob("docs/*.md")]
    assert pages
    assert [page.name for page in pages if "rostlab.org/~deepppi" in page.read_text("utf-8")] == []

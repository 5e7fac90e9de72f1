"""Texts that several of these tests read."""

import re
from functools import cache
from pathlib import Path

from tests.support.outside_data import outside_path

REPOSITORY = Path(__file__).parents[2]
PROTEIN = "MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQAPILSRVGDGTQDNLSGAEKAVQVKVKALPDAQFEVV"
CHINESE = (REPOSITORY / "examples/data/chinese.txt").read_text("utf-8").split()


@cache
def ewt() -> tuple[list[str], list[str]]:
    """The development sentences as they were written, and as the annotators split them."""
    raw = re.findall(r"# text = (.*)", outside_path("ewt", "dev.conllu").read_text("utf-8"))
    split = outside_path("ewt", "dev.txt").read_text("utf-8").splitlines()
    assert len(raw) == len(split) == 2001
    return raw, split

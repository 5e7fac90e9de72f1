"""The demo's recipe, and the probe that judges it."""

import pytest
import torch

from benchmarks import pos_probe
from examples.demo_recipe import make_corpus


def test_the_recipe_splits_prose_as_treebanks_do():
    prose = "\u201cIt's _late_!\u201d Mr. Lee didn\u2019t pay $1,200.50 in the U.S. now. We cannot."
    assert [" ".join(tokens) for tokens in make_corpus.split_sentences(prose)] == [
        '" It \'s late ! "',
        "Mr. Lee did n't pay $ 1,200.50 in the U.S. now .",
        "We can not .",
    ]


def test_the_probe_is_scored_on_the_half_that_it_never_saw():
    tags = torch.arange(40) % 2
    vectors = torch.stack([tags.float(), torch.ones(40)], dim=1)
    tags[-5:] ^= 1
    probe = pos_probe.Probe(vectors, pos_probe.Treebank([], tags, fitted=20))
    assert probe.accuracy(vectors) == 75


def test_the_probe_finds_what_only_context_tells(tmp_path, capsys):
    text = "1\tThey\t_\tPRON\n2\twalk\t_\tVERB\n\n# a comment\n1\tA\t_\tDET\n2\twalk\t_\tNOUN\n\n"
    (tmp_path / "walk.conllu").write_text(text * 2)
    pos_probe.main([str(tmp_path / "walk.conllu"), "--model=demo", "--backend=torch"])
    rows = capsys.readouterr().out.splitlines()[-3:]
    assert [row.split(" | ")[3] for row in rows] == ["75.00", "100.00", "100.00"]


def test_the_probe_refuses_a_file_with_no_tags(tmp_path):
    (tmp_path / "bare.conllu").write_text("1\tYes\t_\t_\n\n1\tNo\t_\t_\n")
    with pytest.raises(ValueError, match="UPOS"):
        pos_probe.read_treebank(tmp_path / "bare.conllu")

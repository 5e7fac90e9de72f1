"""The values in AllenNLP's `config.json`, as people type them."""

import json
import math

import pytest
import torch

from elmo_fast import ModelError
from elmo_fast.checkpoints.allennlp import Checkpoint


@pytest.fixture
def arguments(model, tmp_path):
    def read(given=(), **section):
        torch.save(dict(model.weights), tmp_path / "weights.th")
        config = {"model": {"elmo": {"options_file": "options.json", **section}}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return Checkpoint.read(tmp_path / "weights.th").settings.elmo_arguments("", given)

    return read


def test_quoted_values_mean_what_they_say(arguments):
    found = arguments(dropout="0.25", do_layer_norm="False", scalar_mix_parameters=None)
    assert found == {"dropout": 0.25, "do_layer_norm": False}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dropout", "n/a"),
        ("dropout", math.nan),
        ("dropout", 50),
        ("do_layer_norm", "no"),
        ("scalar_mix_parameters", 1),
    ],
)
def test_a_value_that_makes_no_sense_is_refused_until_it_is_given(arguments, name, value):
    with pytest.raises(ModelError, match=f"its {name} is {value!r}; pass a valid {name}="):
        arguments(**{name: value})
    assert name not in arguments([name], **{name: value})

import json

import pytest

from elmo_fast.checkpoints.bilm_tf_options import options_from_config
from tests.training import runs


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """A finished run's trainer, and its folder."""
    output = tmp_path_factory.mktemp("trained")
    return runs.run(output, 80), output


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(runs.LINES) + "\n", "utf-8")
    return path


@pytest.fixture
def tiny_flags(tmp_path):
    """The command's flags for the model and the settings of `runs`."""
    options = tmp_path / "tiny.json"
    options.write_text(json.dumps(options_from_config(runs.CONFIG)))
    settings = runs.SETTINGS
    return [
        f"--options={options}",
        f"--batch-size={settings.batch_size}",
        f"--unroll={settings.unroll}",
        f"--learning-rate={settings.learning_rate}",
        "--device=cpu",
    ]

"""The drop-in's benchmark runs, and reports no time for a wrong result."""

import numpy as np
import pytest
import torch

from benchmarks import drop_in
from benchmarks.expected import WrongResultError
from benchmarks.jobs import Round
from tests.parity.peer import needs_allennlp


@pytest.mark.parametrize("values", [[1, 2.001], [1, np.nan], [1]])
def test_a_wrong_result_is_refused(values):
    ours, theirs = (Round(1, 1, np.float32(each).tobytes()) for each in (values, [1, 2]))
    with pytest.raises(WrongResultError):
        drop_in.checked_difference(ours, theirs)


@pytest.mark.slow
@needs_allennlp
def test_it_runs_on_a_toy_model(tmp_path, monkeypatch, capsys, engine_runs):
    monkeypatch.setenv("ELMO_FAST_BENCHMARK_CACHE", str(tmp_path))
    text = tmp_path / "text.txt"
    text.write_text("".join(f"line {'of words ' * (n % 4)}{n}\n" for n in range(70)))
    drop_in.main(["--text", str(text), "--size", "toy", "--threads", str(torch.get_num_threads())])
    *_, forward, training = capsys.readouterr().out.splitlines()
    assert forward.startswith("| forward |")
    assert training.startswith("| training |")
    assert set(engine_runs) == {"cpu"}

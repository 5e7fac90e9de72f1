"""A card's first use, with stand-ins for the kernels and a clock that only their launches move."""

import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends import choice, float16, trials, tuning_store
from elmo_fast.backends.choice import create_backend
from elmo_fast.backends.gpu import backend, small_batches, start, stepped
from elmo_fast.backends.pytorch import lstm
from elmo_fast.backends.pytorch.backend import TunedBackend
from elmo_fast.backends.self_check import SelfCheck
from elmo_fast.checkpoints import load_model
from elmo_fast.cli import main
from elmo_fast.errors import BackendError
from elmo_fast.model import weights as names
from elmo_fast_kernels.tile_table import CANDIDATES
from tests.compat.support import make_elmo
from tests.corpus import faults
from tests.gpu.models import QUICK, SHORT, only_paths
from tests.support.compare import assert_close
from tests.support.gpu import DEVICE, empty_the_tuning_store
from tests.support.models import reference_vectors, write_folder

pytestmark = pytest.mark.filterwarnings("error:elmo_fast", "ignore::RuntimeWarning")

MODEL = seeded_model(QUICK)
FIRST, SECOND, THIRD = CANDIDATES[torch.float16]["highway"]


class Card:
    """A launch takes a millisecond, unless `cost` says otherwise. PyTorch's LSTM is far slower."""

    def __init__(self, stand_ins, monkeypatch, folder):
        self.stand_ins, self._monkeypatch, self._folder = stand_ins, monkeypatch, folder
        self.now, self.readings, self.pytorch_seconds = 0.0, 0, 100.0
        self.cost = lambda k: 1
        self.properties = SimpleNamespace(name="Card", multi_processor_count=4)
        self.checks = mock.Mock()
        stand_ins.watchers.append(lambda k: self._spend(1e-3 * self.cost(k)))
        self._before(TunedBackend, "run_lstm", lambda: self._spend(self.pytorch_seconds))
        self._before(SelfCheck, "lstm", self.checks)
        monkeypatch.setattr(trials, "perf_counter", self._read)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: self.properties)
        self.new_process()

    def new_process(self, folder=None):
        empty_the_tuning_store(self._monkeypatch, folder or self._folder)
        self.readings = 0
        self.checks.reset_mock()

    def spoil(self, kernel, name, when=lambda k: True):
        def watch(k):
            if k.kernel == kernel and k.wrote and when(k):
                k.wrote[name][..., -1, :] += 1

        self.stand_ins.watchers.append(watch)

    def _before(self, owner, name, action):
        real = getattr(owner, name)
        self._monkeypatch.setattr(owner, name, lambda *a, **k: (action(), real(*a, **k))[1])

    def _spend(self, seconds):
        self.now += seconds

    def _read(self):
        self.readings += 1
        return self.now


@pytest.fixture
def full_card(stand_ins, monkeypatch, tmp_path):
    monkeypatch.setattr(start, "INTERPRETED", False)
    monkeypatch.setitem(choice._FAST_BACKEND_BY_DEVICE, "cpu", "gpu")
    monkeypatch.setattr(choice, "_warned", set())
    monkeypatch.delenv("ELMO_FAST_PERSISTENT_ROWS", raising=False)
    monkeypatch.setattr(trials, "_ROUNDS", 1)
    monkeypatch.setattr(trials, "_CALLS", 1)
    return Card(stand_ins, monkeypatch, tmp_path)


@pytest.fixture
def card(full_card, monkeypatch):
    """For speed it has one contest, two narrow tilings, and short graphs."""
    for dtype, tiles in CANDIDATES.items():
        few = {name: own if name == "highway" else own[:1] for name, own in tiles.items()}
        monkeypatch.setitem(
            CANDIDATES, dtype, {n: t for n, t in few.items() if n[-3:] not in ("256", "512")}
        )
    for module in backend, stepped:
        monkeypatch.setattr(module, "GRAPH_STEPS", (3, 1))
    monkeypatch.setattr(small_batches, "STEP_BUCKETS", (4,))
    monkeypatch.setattr(small_batches, "MOST_STEPS", 4)
    monkeypatch.setattr(start, "_TIMED_STEPS", 4)
    return full_card


def create(name="gpu", compute_type="float16", model=MODEL, **more):
    return create_backend(model.config, model.weights, name, DEVICE, compute_type, **more)


def has(k, tile):
    return (k.ROWS, k.COLUMNS, k.DEPTH, k.num_warps) == tile[:4]


def highway_costs(*costs):
    tiles = FIRST, SECOND, THIRD
    return lambda k: (
        k.kernel == "_highway" and sum(c * has(k, t) for c, t in zip(costs, tiles, strict=True))
    )


def assert_right(**settings):
    encoder = Encoder(MODEL, device=DEVICE, **settings)
    expected = reference_vectors(MODEL, SHORT)
    assert_close(encoder.embed(SHORT), expected, f"gpu {encoder.compute_type}")
    return encoder


@pytest.mark.parametrize(
    ("costs", "winner"), [((10, 9, 8), THIRD), ((10, 5, 8), SECOND), ((10, 9.6, 11), FIRST)]
)
def test_a_clearly_faster_tile_wins_and_is_the_one_that_runs(card, costs, winner):
    card.cost = highway_costs(*costs)
    tuned, launches = create(), []
    card.stand_ins.watchers.append(launches.append)
    tuned.encode_tokens(MODEL.vocabulary.ids(["a"]))
    assert [has(k, winner) for k in launches if k.kernel == "_highway"] == [True]


@pytest.mark.parametrize("how", ["wrong", "too large"])
@pytest.mark.parametrize(("bad", "winner"), [(SECOND, THIRD), (FIRST, SECOND)])
def test_a_tile_that_fails_is_never_timed_or_chosen(card, how, bad, winner):
    def fails(k):
        if has(k, bad) and how == "too large":
            raise MemoryError("out of shared memory")
        return has(k, bad)

    card.cost = highway_costs(10, 1, 8)
    card.spoil("_highway", "y", fails)
    assert create().tiles["highway"] == winner
    assert card.readings == 2 * 2
    assert f"{bad.label} left out" in "".join(tuning_store.describe(DEVICE))


@pytest.mark.slow
def test_each_contest_has_its_own_winner(full_card, compute_type):
    candidates = CANDIDATES[getattr(torch, compute_type)]

    def cost(k):
        name = k.kernel[1:] + (f" {k.grid[0] * k.ROWS}" if hasattr(k, "step") else "")
        return 1 if name in candidates and has(k, candidates[name][-1]) else 2

    full_card.cost = cost
    assert create("gpu", compute_type).tiles == {n: tiles[-1] for n, tiles in candidates.items()}


def test_a_wrong_kernel_raises_or_falls_back_and_no_verdict_is_kept(card):
    card.spoil("_project", "hidden")
    with pytest.raises(BackendError, match="gpu back end cannot run: its LSTM's final state"):
        create()
    with pytest.warns(UserWarning, match="slower torch back end.*final state"):
        assert assert_right().backend == "torch"
    assert not list(tuning_store.folder().glob("*"))


def test_a_failed_compilation_is_named(card):
    card.stand_ins.watchers.append(mock.Mock(side_effect=OSError("no gcc")))
    with pytest.raises(BackendError, match=r"did not compile.*no gcc"):
        create()


def test_wrong_small_batches_are_dropped_with_a_warning_at_every_start(card):
    card.spoil("_unpack", "result")
    for _ in range(2):
        card.new_process()
        with pytest.warns(UserWarning, match="without its graphs for small batches"):
            assert assert_right(backend="gpu")._engine.backend.small is None


def persistent_wins_up_to(rows):
    """A stepped step is two launches, and so takes 2 ms."""
    return lambda k: k.kernel != "persistent" or 1.5 * k.wrote["cell"].shape[1] / rows


@pytest.mark.parametrize(("wins_up_to", "rows"), [(4, 0), (16, 16), (100, 64)])
def test_the_crossover_is_where_the_persistent_lstm_stops_winning(
    card, monkeypatch, wins_up_to, rows
):
    card.stand_ins.add_persistent_lstm(monkeypatch)
    card.cost = persistent_wins_up_to(wins_up_to)
    encoder = assert_right(backend="gpu")
    assert encoder._engine.backend.tuning["choices"]["persistent_rows"] == rows
    with only_paths(encoder, "plain launches, " + ("persistent" if rows else "stepped")):
        encoder.embed(SHORT)


def test_a_crossover_that_the_user_sets_is_checked_and_kept(card, monkeypatch):
    card.stand_ins.add_persistent_lstm(monkeypatch)
    card.cost = persistent_wins_up_to(1)
    assert create().persistent is None
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "5")
    assert create().persistent.rows == 5
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "6")
    card.spoil("persistent", "cell")
    with pytest.warns(UserWarning, match="without its persistent LSTM"):
        assert create().persistent is None


def test_a_wrong_persistent_lstm_never_wins(card, monkeypatch):
    card.stand_ins.add_persistent_lstm(monkeypatch)
    card.cost = persistent_wins_up_to(1000)
    card.spoil("persistent", "outputs", lambda k: k.wrote["cell"].shape[1] == 64)
    with pytest.warns(UserWarning, match="without its persistent LSTM: its LSTM failed"):
        assert create().persistent is None


@pytest.mark.parametrize(("seconds", "winner"), [(100, "gpu"), (1e-3, "torch")])
def test_auto_takes_the_winner_of_the_race_but_gpu_means_our_kernels(card, seconds, winner):
    card.pytorch_seconds = seconds
    assert assert_right(compute_type="float32").backend == winner
    assert create("gpu", "float32").name == "gpu"
    card.new_process()
    card.pytorch_seconds = 0.1 / seconds
    assert (create("auto", "float32").name, card.readings, card.checks.called) == (winner, 0, False)


def test_elmo_gains_from_the_race(card):
    card.pytorch_seconds = 1e-3
    elmo = make_elmo(MODEL)
    assert (elmo.backend, elmo.compute_type) == ("torch", "float32")


@pytest.mark.parametrize("cause", ["wrong", "tf32"])
def test_pytorch_never_wins_with_worse_numbers(card, monkeypatch, cause):
    card.pytorch_seconds = 1e-6
    if cause == "wrong":
        monkeypatch.setattr(lstm, "_last_positions", lambda rows: np.zeros(rows[0], np.int64))
    else:
        torch.set_float32_matmul_precision("high")
    try:
        assert create("auto", "float32").name == "gpu"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_later_run_starts_at_once_and_repeats_the_choice(card):
    card.cost = highway_costs(10, 5, 8)
    first = create().tuning
    card.new_process()
    card.cost = highway_costs(1, 5, 8)
    other_weights = seeded_model(QUICK, seed=1)
    assert (create(model=other_weights).tuning, card.readings, card.checks.called) == (
        first,
        0,
        False,
    )


@pytest.mark.slow
@pytest.mark.parametrize("change", ["card", "multiprocessors", "torch", "triton", "code", "type"])
def test_a_verdict_holds_only_for_what_was_checked(card, monkeypatch, change):
    create()
    card.new_process()
    owner, name, value = {
        "card": (card.properties, "name", "Another"),
        "multiprocessors": (card.properties, "multi_processor_count", 2),
        "torch": (torch, "__version__", "9.0"),
        "triton": (start.triton, "__version__", "9.0"),
        "code": (tuning_store, "_code_digest", lambda: "new"),
        "type": (card, "compute_type", "float32"),
    }[change]
    monkeypatch.setattr(owner, name, value, raising=False)
    create("gpu", getattr(card, "compute_type", "float16"))
    assert card.checks.called


DAMAGE = {
    "cut short": lambda text: text[: len(text) // 2],
    "not text": lambda text: "\udcff\0" * 9,
    "other JSON": lambda text: "[1]",
    "a changed number": lambda text: text.replace("128", "129"),
    "a later version": lambda text: text.replace('"version": 1', '"version": 2'),
}


def test_a_damaged_store_is_mended(card):
    expected = create().tuning
    (path,) = tuning_store.folder().iterdir()
    whole = path.read_text("utf-8")
    for damage in DAMAGE.values():
        path.write_text(damage(whole), "utf-8", "surrogateescape")
        card.new_process()
        assert "nothing yet" in tuning_store.describe(DEVICE)[0]
        assert (create().tuning, card.checks.called) == (expected, True)
        assert json.loads(path.read_text("utf-8"))["record"]["choices"] == expected["choices"]


def test_where_nothing_can_be_written_a_process_tunes_once(card, tmp_path):
    (tmp_path / "file").touch()  # this stops even root, as permissions would not
    card.new_process(tmp_path / "file")
    first = create().tuning
    card.cost, card.readings = highway_costs(10, 5, 8), 0
    assert (create().tuning, card.readings) == (first, 0)


def test_of_two_processes_that_tune_at_once_the_first_to_finish_decides(card):
    def slower():
        tuning_store._write({"a": 1}, {"choices": "theirs"})
        return {"choices": "ours"}

    assert tuning_store.recall({"a": 1}, slower) == {"choices": "theirs"}


@pytest.mark.parametrize("winner", ["gpu", "torch"])
def test_an_imposed_tuning_is_checked_and_not_timed(card, tmp_path, winner):
    card.cost, card.pytorch_seconds = highway_costs(10, 5, 8), 100 if winner == "gpu" else 1e-6
    tuning = json.loads(json.dumps(create("auto", "auto").tuning))
    assert (tuning["backend"], tuning["compute_type"]) == (winner, "float16")
    card.new_process(tmp_path / "emptied")
    card.cost, card.pytorch_seconds = highway_costs(1, 5, 8), 1e-4 / card.pytorch_seconds
    resumed = create("auto", "auto", tuning=tuning)
    assert (resumed.tuning, card.readings, card.checks.called) == (tuning, 0, True)


def test_a_resumed_job_keeps_its_tuning(card, tmp_path):
    source, folder = tmp_path / "in.txt", write_folder(MODEL, tmp_path / "model")
    # No token repeats. A resumed job would encode it again in another batch, with other rounding.
    source.write_text("".join(f"w{n} a{n} b{n} c{n}\n" for n in range(40)), "utf-8")
    words = ["embed", str(source), str(tmp_path / "out.npy"), f"--model={folder}", "--pooling=mean"]
    card.cost = highway_costs(10, 5, 8)
    create("auto")
    launches = []
    card.stand_ins.watchers.append(launches.append)
    _, changes = faults.run([*words[:2], str(tmp_path / "whole.npy"), *words[3:]])
    assert faults.run(words, "full disk", len(changes) // 2)[0] != 0

    card.new_process(tmp_path / "emptied")
    card.cost, card.pytorch_seconds = highway_costs(1, 5, 8), 1e-6
    launches.clear()
    assert faults.run([*words, "--resume"])[0] == 0
    in_float16 = [k for k in launches if k.kernel == "_highway" and k.y.dtype == np.float16]
    assert {has(k, SECOND) for k in in_float16} == {True}
    assert (card.readings, card.checks.called) == (0, True)
    assert (tmp_path / "out.npy").read_bytes() == (tmp_path / "whole.npy").read_bytes()


@pytest.mark.parametrize("tile", [SECOND, SECOND._replace(rows=7)])
def test_an_imposed_tile_that_is_wrong_here_is_not_used(card, tile):
    tuning = create().tuning
    card.new_process()
    card.spoil("_highway", "y", lambda k: has(k, tile))
    imposed = tuning | {"choices": tuning["choices"] | {"highway": tile.label}}
    assert create(tuning=imposed).tuning == tuning


def test_info_shows_the_choice_and_the_times(card, monkeypatch, capsys):
    card.cost = highway_costs(10, 5, 8)
    create("auto")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("elmo_fast.backends.gpu.support.describe", list)
    main(["info"])
    shown = capsys.readouterr().out
    assert f"{FIRST.label} 10 ms; {SECOND.label} 5 ms; {THIRD.label} 8 ms" in shown
    assert f"chosen: highway {SECOND.label}; persistent_rows 0; small_batches True" in shown
    assert "gpu against torch in float16, for 1 layers of 16 x 16" in shown
    assert "1024 x 4 tokens: gpu " in shown


def test_auto_takes_float16_only_for_a_model_that_it_suits(card):
    assert create("gpu", "auto").compute_type == "float16"
    chaotic = seeded_model(QUICK)
    for direction in range(2):
        chaotic.weights[names.lstm_names(0, direction).recurrent].mul_(60)
    assert not float16.float16_obstacle(QUICK, chaotic.weights)
    assert create("gpu", "auto", chaotic).compute_type == "float32"
    assert float16.measured_error(create("gpu", "float16", chaotic), chaotic.weights, None) > 5e-3


@pytest.mark.slow
def test_a_trained_model_suits_float16(stand_ins):
    demo = load_model("demo")
    error = float16.measured_error(create("gpu", "float16", demo), demo.weights, demo.vocabulary)
    assert 1e-4 < error < 5e-3

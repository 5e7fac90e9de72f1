"""Creating the `gpu` back end, and what its tuning tries. Importing this needs Triton."""

from collections.abc import Callable
from functools import partial

import triton

from elmo_fast.backends import pytorch
from elmo_fast.backends.device import Choices, DeviceBackend
from elmo_fast.backends.gpu import persistent
from elmo_fast.backends.gpu.backend import GpuBackend, full_batch
from elmo_fast.backends.pytorch.backend import rounds_to_tf32
from elmo_fast.backends.trials import WORTH_CHANGING, Trials, Work, lstm_work
from elmo_fast.backends.tuning import Contender, Tuner
from elmo_fast.errors import BackendError
from elmo_fast_kernels.highway import highway
from elmo_fast_kernels.linear import linear
from elmo_fast_kernels.tile_table import CANDIDATES
from elmo_fast_kernels.tiles import INTERPRETED

CROSSOVER_ROWS = (8, 16, 32, 64)
_PERSISTENT = "its persistent LSTM"
_TIMED_TOKENS = 2048
_TIMED_STEPS = 16


def create(tuner: Tuner, compute_type: str, race: bool) -> DeviceBackend:
    """With `race`, this is tuned PyTorch wherever that is the faster."""
    if INTERPRETED:  # it would take minutes over the check, and its times mean nothing
        rows = persistent.rows_setting() if compute_type == "float16" else 0
        choices = {"persistent_rows": rows or 0, "small_batches": True}
        return tuner.build(GpuBackend, compute_type, choices)
    contenders = [contender()]
    if race and not (compute_type == "float32" and rounds_to_tf32()):
        contenders.append(pytorch.contender())
    return tuner.create(contenders, compute_type)


def contender() -> Contender:
    settings = {"triton": triton.__version__, "persistent_rows": persistent.rows_setting()}
    return Contender(GpuBackend, tune, settings)


def tune(trials: Trials, imposed: Choices | None) -> Choices:
    """The tiles come first, then each optional path. Only the stepped LSTM has to work."""
    check, backend = trials.check, trials.backend
    choices = (imposed or _fastest_tiles(trials)) | {"persistent_rows": 0, "small_batches": False}
    if fault := trials.fault(choices, check.everything):
        raise BackendError(fault)

    small = choices | {"small_batches": imposed["small_batches"] if imposed else True}
    if trials.works("its graphs for small batches", small, check.small_batches):
        choices = small

    def persistent_works(rows: int) -> bool:
        return trials.works(_PERSISTENT, choices | {"persistent_rows": rows}, check.everything)

    rows = imposed["persistent_rows"] if imposed else persistent.rows_setting()
    try:
        if rows == 0 or backend.compute_type != "float16":
            return choices
        if not persistent.fits(backend.config, backend.device):
            return choices
    except BackendError as error:
        trials.dropped.append(f"{_PERSISTENT}: {error}")
        return choices
    if rows is None:
        rows = _crossover(trials, choices) if persistent_works(CROSSOVER_ROWS[-1]) else 0
    return choices | {"persistent_rows": rows if rows and persistent_works(rows) else 0}


def _fastest_tiles(trials: Trials) -> Choices:
    chosen: Choices = {}
    for name, tiles in CANDIDATES[trials.backend.dtype].items():
        if len(tiles) > 1 and (name != "highway" or trials.backend.config.highways):
            candidates = {tile.label: chosen | {name: tile.label} for tile in tiles}
            chosen = trials.fastest(name, candidates, *_trial_of(name, trials))
    return chosen


def _trial_of(name: str, trials: Trials) -> tuple[Callable[[DeviceBackend], None], Work]:
    """The part of the check that reaches a kernel, and work on which to time it."""
    backend, check = trials.backend, trials.check
    assert isinstance(backend, GpuBackend)
    config, layer = backend.config, backend.stepped.layers[0]
    if name == "highway":
        x, y = layer.input.new_ones((2, _TIMED_TOKENS, config.channels))
        weights = backend.token_encoder.highways[0]
        return check.token_encoder, lambda: highway(x, *weights, y, backend.tiles[name])
    if name == "linear":
        x = layer.input.new_ones((2, _TIMED_TOKENS, config.projection_dim))
        y = x.new_empty((2, _TIMED_TOKENS, 4 * config.cell_dim))

        def check_both_uses(backend: DeviceBackend) -> None:
            check.token_encoder(backend)
            check.lstm(backend, full_batch(64))

        return check_both_uses, lambda: linear(x, layer.input, layer.bias, y, backend.tiles[name])
    rows = int(name.split()[1])
    return partial(check.lstm, step_rows=full_batch(rows)), lstm_work(backend, rows, _TIMED_STEPS)


def _crossover(trials: Trials, stepped: Choices) -> int:
    """The most rows up to which the persistent LSTM is clearly faster at every size timed."""
    paths = {"stepped": stepped, "persistent": stepped | {"persistent_rows": CROSSOVER_ROWS[-1]}}
    most = 0
    for rows in CROSSOVER_ROWS:
        work = lstm_work(trials.backend, rows, _TIMED_STEPS, small=True)
        times = trials.time(f"LSTM of {rows} rows", paths, work)
        if times["persistent"] > WORTH_CHANGING * times["stepped"]:
            break
        most = rows
    return most

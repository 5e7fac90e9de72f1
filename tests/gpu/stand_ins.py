"""Each kernel's equation in numpy, to run in its place where the interpreter would take minutes.

A stand-in gets the very arguments of the launch, raw addresses included, and covers only the rows
that the launch has programs for. All else, from the graphs to the check, is the product's own code.
"""

import ctypes
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from triton.runtime.jit import KernelInterface

from elmo_fast.backends.gpu import persistent
from elmo_fast.model.weights import lstm_names
from elmo_fast_kernels import small_batch


class StandIns:
    """After each launch, every function in `watchers` gets a namespace that describes it.

    That has the `kernel`'s name, the launch's arguments, and `wrote`: the arrays that it filled,
    by name, with their rows on the last axis but one. Kernels named in `real` are interpreted.
    """

    def __init__(self, monkeypatch):
        self.watchers, self.real = [], set()
        self._interpreted = KernelInterface.__getitem__
        monkeypatch.setattr(KernelInterface, "__getitem__", lambda *own: self._launcher(*own))

    def _launcher(self, function, grid):
        name = function.fn.__name__
        if name in self.real:
            return self._interpreted(function, grid)

        def launch(*args, **options):
            given = dict(zip(function.arg_names, args, strict=False)) | options
            arrays = {k: v.numpy() if isinstance(v, torch.Tensor) else v for k, v in given.items()}
            call = SimpleNamespace(kernel=name, function=function, given=given, grid=grid, **arrays)
            with np.errstate(all="ignore"):
                call.wrote = globals()[name](call) or {}
            self.report(call)

        return launch

    def report(self, call):
        for watcher in self.watchers:
            watcher(call)

    def add_persistent_lstm(self, monkeypatch):
        monkeypatch.setattr(persistent, "fits", lambda config, device: True)
        monkeypatch.setattr(persistent, "create", lambda c, w, d: _Persistent(c, w, self.report))


def _at(address, dtype, *shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(int(address)), dtype).reshape(shape)


def _times(x, weight):
    return x.astype("f4") @ weight.astype("f4").swapaxes(-1, -2)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _update_cell(total, cell, limit):
    i, f, j, o = np.split(total, 4, axis=-1)
    cell[:] = np.clip(_sigmoid(i) * np.tanh(j) + _sigmoid(f) * cell, -limit, limit)
    return _sigmoid(o) * np.tanh(cell)


def _char_cnn(k):
    spelt = np.pad(k.table[k.ids].reshape(k.count, -1), [(0, 0), (0, k.WINDOW)])
    windows = np.lib.stride_tricks.sliding_window_view(spelt, k.WINDOW, 1)[:, :: k.EMBEDDING]
    values = _times(windows[:, : k.length], k.weight)
    values[:, np.arange(k.length)[:, None] > k.length - k.widths] = -np.inf
    best = values.max(1) + k.bias
    k.y[:] = np.tanh(best) if k.TANH else np.maximum(best, 0)
    return {"y": k.y}


def _highway(k):
    transform, gate = np.split(_times(k.x, k.weight) + k.bias, 2, axis=1)
    k.y[:] = _sigmoid(gate) * k.x + _sigmoid(-gate) * np.maximum(transform, 0)
    return {"y": k.y}


def _linear(k):
    count = k.count if k.live is None else min(k.count, k.live[0])
    total = _times(k.x[:, :count], k.weight) + k.bias[:, None]
    k.y[:, :count] = total if k.limit is None else np.where(abs(total) <= k.limit, total, np.nan)
    return {"y": k.y[:, :count]}


def _pool(k):
    for row, (start, end) in enumerate(pairwise([0, k.count] if k.bounds is None else k.bounds)):
        k.y[row] = (np.mean if k.MEAN else np.max)(k.x[:, start:end], 1) if end > start else 0
    return {"y": k.y.swapaxes(0, 1)}


def _step(k, dtype):
    """The live rows of an LSTM step's buffers, or None if it has none."""
    first, end = k.bounds[k.step : k.step + 2]
    live = min(end - first, k.grid[0] * k.ROWS)
    if live <= 0:
        return None
    *addresses, rows, positions = k.descriptor
    by_row, by_position = (rows, slice(live)), (positions, slice(first, first + live))
    layouts = {
        "inputs": (dtype, k.P, *by_position),
        "products": ("i8", 1, *by_position),
        "operand": (dtype, k.P, *by_row),
        "hidden": ("f4", k.P, *by_row),
        "cell": ("f4", k.C, *by_row),
        "gated": (dtype, k.C, *by_row),
        "residual": ("f4", k.P, *by_position),
        "outputs": ("f4", k.P, *by_position),
    }
    return {
        name: _at(address, kind, 2, count, width)[:, part] if address else 0
        for address, (name, (kind, width, count, part)) in zip(
            addresses, layouts.items(), strict=True
        )
    }


def _gates(k):
    dtype = k.recurrent_weight.dtype
    if (b := _step(k, dtype)) is None:
        return None
    total = _times(b["operand"], k.recurrent_weight)
    if k.FOLDED:
        total += _times(b["inputs"], k.input_weight) + k.bias[:, None]
    else:  # one array over all the rows, wherever they lie; only those are touched
        lowest = b["products"].min()
        places = (b["products"] - lowest) // dtype.itemsize + np.arange(4 * k.C)
        total += _at(lowest, dtype, places.max() + 1)[places]
    b["gated"][:] = _update_cell(total, b["cell"], k.limit)
    return {name: b[name] for name in ("cell", "gated")}


def _project(k):
    if (b := _step(k, k.weight.dtype)) is None:
        return None
    b["hidden"][:] = b["operand"][:] = np.clip(_times(b["gated"], k.weight), -k.limit, k.limit)
    b["outputs"][:] = b["hidden"] + b["residual"]
    return {name: b[name] for name in ("hidden", "operand", "outputs")}


def _request(k):
    count, groups, vectors, *addresses = k.request[: small_batch._MIX.value]
    lengths = k.request[small_batch._LENGTHS.value : small_batch._TOKENS.value]
    tokens = k.request[small_batch._TOKENS.value :][:count]
    rows = _at(vectors, "f4", tokens.max() + 1, k.P)[tokens] if count else None
    return count, groups, lengths[lengths > 0], rows, *addresses


def _pack(k):
    count, _, lengths, vectors, hidden, cell, _ = _request(k)
    k.bounds[:] = np.minimum(lengths, np.arange(len(k.bounds))[:, None]).sum(1)
    if not count:
        return None
    ranks = np.argsort(np.argsort(-lengths, kind="stable")).repeat(lengths)
    steps = np.concatenate([np.arange(length) for length in lengths])
    for direction, own in enumerate([steps, lengths.repeat(lengths) - 1 - steps]):
        k.places[direction, :count] = k.bounds[own] + ranks
        k.inputs[direction, k.places[direction, :count]] = vectors
    state = k.hidden[: k.layers, :, : len(lengths)], k.cell[: k.layers, :, : len(lengths)]
    for part, address in zip(state, (hidden, cell), strict=True):
        part[:] = _at(address, "f4", k.layers, 2, 1, part.shape[3])
    return {"inputs": k.inputs[:, :count], "hidden": state[0], "cell": state[1]}


def _unpack(k):
    count, groups, _, vectors, _, _, address = _request(k)
    if not count:
        return None
    mix = k.request[small_batch._MIX.value :].view("f4")[: groups * (k.layers + 1)]
    result = _at(address, "f4", groups, count, 2, k.P)
    for direction, places in enumerate(k.places[:, :count]):
        layers = np.concatenate([vectors[None], k.outputs[: k.layers, direction, places]])
        for group, weights in enumerate(mix.reshape(groups, -1)):
            result[group, :, direction] = np.tensordot(
                weights[weights != 0], layers[weights != 0], 1
            )
    return {"result": result.reshape(groups, count, -1)}


class _Persistent(persistent.PersistentLstm):
    """It reports each step as a launch of the kernel "persistent"."""

    def __init__(self, config, weights, report):
        self._config, self._report, self._device, self.rows = config, report, torch.device("cpu"), 0
        self.load(weights)

    def load(self, weights):
        self._weights = {name: weight.half().numpy() for name, weight in weights.items()}

    def _bind(self, layer, products, hidden, cell, residual, outputs, rows, positions):
        pair = [lstm_names(layer, direction) for direction in range(2)]

        def launch(step_rows, device_steps):
            recurrent = np.stack([self._weights[names.recurrent] for names in pair])
            projection = np.stack([self._weights[names.projection] for names in pair])
            bounds = np.cumsum([0, *step_rows])
            if device_steps[0]:
                bounds = np.unique(_at(device_steps[0], "i8", device_steps[1] + 1))
            for step, (first, end) in enumerate(pairwise(bounds)):
                h, c = hidden.numpy()[:, : end - first], cell.numpy()[:, : end - first]
                total = _times(h.astype("f2"), recurrent) + products.numpy()[:, first:end]
                gated = _update_cell(total, c, self._config.cell_clip or np.inf).astype("f2")
                limit, y = self._config.projection_clip or np.inf, outputs.numpy()[:, first:end]
                h[:] = np.clip(_times(gated, projection), -limit, limit)
                y[:] = h + (0 if residual is None else residual.numpy()[:, first:end])
                wrote = {"hidden": h, "cell": c, "outputs": y}
                self._report(
                    SimpleNamespace(kernel="persistent", step=step, bounds=bounds, wrote=wrote)
                )

        return launch

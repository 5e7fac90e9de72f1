"""Each kernel alone, in guarded buffers, against plain torch in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.seeded import seeded_model
from elmo_fast.backends.gpu.input_products import row_addresses
from elmo_fast.engine.packing import longest_first, pack_chunk
from elmo_fast.model import bilm
from elmo_fast.model.config import Config
from elmo_fast.model.weights import lstm_names
from elmo_fast_kernels import small_batch
from elmo_fast_kernels.char_cnn import Filters, char_cnn, pack_filters
from elmo_fast_kernels.highway import highway
from elmo_fast_kernels.linear import linear
from elmo_fast_kernels.lstm_step import Buffers, Layer, describe, lstm_step, tilings_for
from elmo_fast_kernels.pool import pool
from elmo_fast_kernels.tile_table import first_tiles
from tests.support.compare import assert_close
from tests.support.gpu import INTERPRETED
from tests.support.models import TINY

ORIGINAL = Config()
TILINGS = {dtype: tilings_for(first_tiles(dtype)) for dtype in (torch.float16, torch.float32)}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def normal(*shape, scale=1.0):
    return scale * torch.from_numpy(np.random.default_rng(shape).standard_normal(shape))


def spellings(count, width, longest):
    """Tokens of every length up to `longest`, and then filler."""
    ids = np.random.default_rng(count).integers(0, 30, (count, width), dtype=np.int32)
    ids[np.arange(width) >= np.linspace(longest, 0, count).round()[:, None]] = 30
    return torch.from_numpy(ids)


def run_char_cnn(guards, compute_type, ids, char_dim, filters, activation):
    dtype = getattr(torch, compute_type)
    table = normal(31, char_dim)
    weights = [normal(n, char_dim, w, scale=(char_dim * w) ** -0.5) for w, n in filters]
    biases = [normal(n) for _, n in filters]
    packed = pack_filters(table.to(dtype), [weight.to(dtype) for weight in weights], biases)
    y = guards.empty(len(ids), len(packed.bias), dtype=dtype)
    placed = Filters(*map(guards.copy, packed))._replace(weight=guards.weight(packed.weight))
    char_cnn(guards.copy(ids), placed, activation, y, first_tiles(dtype)["char_cnn"])

    embedded = table[ids].transpose(1, 2)
    pooled = [F.conv1d(embedded, w, b).amax(2) for w, b in zip(weights, biases, strict=True)]
    return y, getattr(torch, activation)(torch.cat(pooled, dim=1))


@pytest.mark.parametrize(
    ("count", "width", "longest", "char_dim", "filters", "activation"),
    [
        (1, 3, 3, 1, ((3, 1),), "tanh"),
        (2, 50, 0, 4, ((1, 3), (2, 3)), "relu"),  # nothing but filler
        (3, 35, 35, 7, ((1, 5), (2, 6)), "tanh"),  # no filler at all
        (67, 9, 4, 7, ((1, 5), (3, 19), (2, 47)), "relu"),
        (2, 7, 3, 50, ((1, 4), (4, 4)), "relu"),  # a window deeper than a tile
        slow(3, 50, 6, ORIGINAL.char_dim, ORIGINAL.filters, "relu"),
    ],
)
def test_char_cnn(guards, compute_type, count, width, longest, char_dim, filters, activation):
    ids = spellings(count, width, longest)
    y, expected = run_char_cnn(guards, compute_type, ids, char_dim, filters, activation)
    assert_close(y, expected, f"gpu {compute_type}")


def test_skipping_filler_changes_no_bit(guards, compute_type):
    def run(ids):
        return run_char_cnn(guards, compute_type, ids, 4, ((1, 4), (3, 8)), "relu")[0]

    short = spellings(3, 20, 4)
    before = guards.checked_accesses
    alone = run(short)
    between = guards.checked_accesses
    beside_a_full_token = run(torch.cat([short, spellings(1, 20, 20)]))
    assert_close(alone, beside_a_full_token[:3], "exact")
    if INTERPRETED:
        assert 2 * (between - before) < guards.checked_accesses - between


@pytest.mark.parametrize(("count", "width"), [(1, 1), (131, 71), slow(3, ORIGINAL.channels)])
def test_highway(guards, compute_type, count, width):
    dtype = getattr(torch, compute_type)
    x, bias = normal(count, width), normal(2 * width)
    weight = normal(2 * width, width, scale=width**-0.5)
    y = guards.empty(count, width, dtype=dtype)
    operands = guards.copy(x, dtype), guards.weight(weight, dtype), guards.copy(bias.float())
    highway(*operands, y, first_tiles(dtype)["highway"])

    transform, gate = F.linear(x, weight, bias).chunk(2, dim=1)
    assert_close(y, torch.lerp(transform.relu(), x, gate.sigmoid()), f"gpu {compute_type}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize("weight", [-1.0, 0.0, 1.0])
def test_highway_does_not_hide_overflow(guards, value, weight):
    x = guards.copy(torch.tensor([[1, value], [1, 1]]), torch.float16)
    weights = guards.copy(torch.full((4, 2), weight), torch.float16)
    y = guards.copy(torch.zeros_like(x))
    highway(x, weights, guards.copy(torch.zeros(4)), y, first_tiles(torch.float16)["highway"])
    assert y.isfinite().all(1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("groups", "count", "inputs", "outputs"),
    [
        (1, 1, 1, 1),
        (2, 130, 67, 133),
        slow(1, 3, ORIGINAL.channels, ORIGINAL.projection_dim),
        slow(2, 3, ORIGINAL.projection_dim, 1024),
    ],
)
def test_linear(guards, compute_type, groups, count, inputs, outputs):
    dtype = getattr(torch, compute_type)
    x, bias = normal(groups, count + 3, inputs), normal(groups, outputs)
    x[:, :3] = torch.nan  # between the groups
    weight = normal(groups, outputs, inputs, scale=inputs**-0.5)
    y = guards.empty(groups, count, outputs, dtype=dtype if groups > 1 else torch.float32)
    operands = guards.copy(x, dtype)[:, 3:], guards.weight(weight, dtype), guards.copy(bias.float())
    linear(*operands, y, first_tiles(dtype)["linear"])
    assert_close(y, x[:, 3:] @ weight.mT + bias[:, None], f"gpu {compute_type}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_linear_does_only_the_live_rows_and_marks_what_is_beyond_its_limit(guards):
    x = torch.tensor([1, -3, torch.inf, -2] + [1] * 200).view(1, -1, 1)
    y = guards.copy(torch.zeros_like(x))
    operands = x.half(), torch.ones(1, 1, 1).half(), torch.zeros(1, 1)
    tile = first_tiles(torch.float16)["linear"]
    linear(*map(guards.copy, operands), y, tile, live=guards.copy(torch.tensor([4])), limit=2.0)
    assert y.flatten().nan_to_num(9).tolist() == [1, 9, 9, -2] + [0] * 200


@pytest.mark.parametrize("how", ["mean", "max"])
@pytest.mark.parametrize("width", [131, slow(ORIGINAL.dim)])
def test_pool(guards, how, width):
    lengths = [0, 1, 35, 0, 16]
    x = normal(2, sum(lengths), width) - 3  # a maximum must not start from zero
    y = guards.empty(len(lengths), 2, width)
    pool(guards.copy(x.float()), guards.copy(torch.tensor([0, *lengths]).cumsum(0)), how, y)

    reduce = torch.mean if how == "mean" else torch.amax
    expected = [reduce(p, 1) if p.numel() else p.sum(1) for p in x.split(lengths, dim=1)]
    assert_close(y, torch.stack(expected), "gpu float32")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("how", ["mean", "max"])
def test_pool_keeps_nan_and_takes_one_sentence_with_no_bounds(guards, how):
    x = normal(1, 35, 3).float()
    x[0, 2, 0] = x[0, 34, 1] = torch.nan
    y = guards.empty(1, 1, 3)
    pool(guards.copy(x), None, how, y)
    assert y.isnan().flatten().tolist() == [True, True, False]
    assert_close(y[0, 0, 2], getattr(x[0, :, 2], how)(), "gpu float32")


@pytest.mark.parametrize(
    ("lengths", "width", "cells"),
    [
        ([1], 16, 16),
        ([2, 0, 19, 2, 5, 0], 19, 35),
        slow([small_batch.MOST_STEPS, 3], 272, 2064),
        slow([16] * small_batch.MOST_SENTENCES, 3, 1),
    ],
)
def test_a_small_batch_is_packed_as_the_engine_would_and_unpacked_in_order(
    guards, compute_type, lengths, width, cells
):
    lengths, count, rows = np.array(lengths), sum(lengths), np.count_nonzero(lengths)
    positions, sentences = small_batch.MOST_TOKENS, small_batch.MOST_SENTENCES
    tokens = np.random.default_rng(0).integers(7, size=count)
    vectors = normal(7, width).float()
    start = normal(2, 2, 1, width).float(), normal(2, 2, 1, cells).float()
    mix = np.array([[1, 0, 0], [0, 0.5, 2]], np.float32)
    result = guards.empty(len(mix), count, 2, width)
    request = small_batch.write_request(
        guards.copy(vectors), tokens, lengths, tuple(map(guards.copy, start)), mix, result
    )
    request = guards.copy(torch.from_numpy(request))
    packed = small_batch.Packed(
        bounds=guards.copy(torch.full((small_batch.BOUNDS_SIZE,), -1)),
        places=guards.copy(torch.full((2, positions), 1 << 30)),
        inputs=guards.empty(2, positions, width, dtype=getattr(torch, compute_type)),
        hidden=guards.empty(2, 2, sentences, width),
        cell=guards.empty(2, 2, sentences, cells),
    )
    small_batch.pack(request, packed, 2)

    order = longest_first(lengths)
    chunk = pack_chunk((lengths.cumsum() - lengths)[order], lengths[order], 0, count)
    bounds = np.append(0, chunk.step_rows.cumsum())
    assert packed.bounds.tolist() == bounds.take(range(len(packed.bounds)), mode="clip").tolist()
    expected = vectors[tokens[chunk.positions]].to(packed.inputs.dtype)
    assert_close(packed.inputs[:, :count], expected, "exact")
    for part, first in zip((packed.hidden, packed.cell), start, strict=True):
        assert_close(part[:, :, :rows], first.expand(-1, -1, rows, -1), "exact")

    outputs = normal(2, 2, positions, width).float()
    small_batch.unpack(request, packed, guards.copy(outputs), 2)
    mixed = [
        (0.5 * outputs[0, d] + 2 * outputs[1, d])[chunk.positions[d].argsort()] for d in (0, 1)
    ]
    assert_close(result[0], vectors[tokens][:, None].expand(-1, 2, -1), "exact")
    assert_close(result[1], torch.stack(mixed, dim=1), "float32")


def run_steps(guards, dtype, tiling, config, step_rows, residual=False, poison=False):
    """A layer's outputs, hidden state and cell: from the kernels, and from the reference."""
    weights = {name: w.double() for name, w in seeded_model(config).weights.items()}
    w_input, w_recurrent, bias, w_projection = (
        torch.stack([weights[forward], weights[backward]])
        for forward, backward in zip(lstm_names(0, 0), lstm_names(0, 1), strict=True)
    )
    width, cells, rows = config.projection_dim, config.cell_dim, step_rows[0]
    x, h, c = normal(2, sum(step_rows), width), normal(2, rows, width), normal(2, rows, cells)
    if poison:
        x[:, 0] = torch.nan
    outputs, hidden, cell = bilm.run_bilstm(config, weights, x, step_rows, h[None], c[None])

    layer = Layer(
        guards.weight(w_input, dtype),
        guards.weight(w_recurrent, dtype),
        guards.copy(bias.float()),
        guards.weight(w_projection, dtype),
        config.cell_clip,
        config.projection_clip,
    )
    shuffled = np.random.default_rng(0).permutation(x.shape[1])
    products = guards.copy((x @ w_input.mT + bias[:, None])[:, shuffled.argsort()], dtype)
    addresses = torch.from_numpy(row_addresses(products, shuffled))
    buffers = Buffers(
        inputs=guards.copy(x, dtype) if tiling.folded else None,
        products=guards.copy(addresses[:, :0] if tiling.folded else addresses),
        operand=guards.copy(h, dtype),
        hidden=guards.copy(h.float()),
        cell=guards.copy(c.float()),
        gated=guards.empty(2, rows, cells, dtype=dtype),
        residual=guards.copy(x.float()) if residual else None,
        outputs=guards.empty(*x.shape),
    )
    descriptor = guards.copy(torch.tensor(describe(buffers)))
    bounds = guards.copy(torch.tensor([0, *step_rows, 0]).cumsum(0))
    narrowed = tiling._replace(most_rows=rows) if INTERPRETED else tiling  # idle programs are slow
    for step in range(len(step_rows) + 1):  # the last one is idle
        lstm_step(descriptor, bounds, step, layer, narrowed)
    expected = outputs[0] + (x if residual else 0), hidden[0], cell[0]
    return (buffers.outputs, buffers.hidden, buffers.cell), expected


def assert_steps_close(actual, expected, dtype):
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, f"gpu {str(dtype).removeprefix('torch.')}")


EVERY_TILING = [
    pytest.param(dtype, tiling._replace(folded=folded), id=f"{dtype}-{tiling.most_rows}-{folded}")
    for dtype, tilings in TILINGS.items()
    for tiling in tilings
    for folded in sorted({False, tiling.folded})  # the first layer never folds
]
LAYER = replace(TINY, lstm_layers=1, cell_clip=1.0, projection_clip=0.5)


@pytest.mark.parametrize(("dtype", "tiling"), EVERY_TILING)
def test_lstm_step_on_awkward_shapes(guards, dtype, tiling):
    config = replace(LAYER, projection_dim=19, cell_dim=35)
    rows = min(tiling.most_rows, tiling.gates.rows + 3)
    actual, expected = run_steps(guards, dtype, tiling, config, [rows, 2], residual=True)
    assert [float(part.abs().max()) for part in expected[1:]] == [0.5, 1.0]  # both clips bite
    assert_steps_close(actual, expected, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tiling"), EVERY_TILING)
def test_lstm_step_over_several_tiles_each_way(guards, dtype, tiling):
    width = max(tiling.gates.depth, tiling.projection.columns) + 16
    config = replace(LAYER, projection_dim=width, cell_dim=tiling.projection.depth + 16)
    config = replace(config, cell_clip=None, projection_clip=None)
    rows = min(tiling.most_rows, tiling.gates.rows + 1)
    assert_steps_close(*run_steps(guards, dtype, tiling, config, [rows, 1]), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, -1])
def test_lstm_step_at_the_original_widths(guards, place):
    config = replace(TINY, lstm_layers=1, projection_dim=512, cell_dim=4096)
    tiling = TILINGS[torch.float16][place]
    assert_steps_close(*run_steps(guards, torch.float16, tiling, config, [2]), torch.float16)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_clips_keep_nan_in_its_own_row(guards):
    tiling = TILINGS[torch.float16][0]
    actual, _ = run_steps(guards, torch.float16, tiling, LAYER, [2], poison=True)
    for part in actual:
        assert part[:, 0].isnan().all()
        assert part[:, 1].isfinite().all()


def test_a_descriptor_refuses_buffers_that_the_kernels_would_misread():
    good = Buffers(*(torch.zeros(2, 1, 16) for _ in Buffers._fields))
    with pytest.raises(ValueError, match="aligned"):
        describe(good._replace(cell=torch.zeros(33)[1:].view(2, 1, 16)))
    with pytest.raises(ValueError, match="contiguous"):
        describe(good._replace(cell=torch.zeros(2, 2, 16)[:, :1]))


@pytest.mark.skipif(not INTERPRETED, reason="addresses are checked under the interpreter only")
def test_the_guards_catch_a_stray_load(guards):
    x, y = guards.copy(torch.zeros(1, 2, 4)), guards.empty(1, 1, 4)
    with pytest.raises(Exception, match="outside its buffer"):
        pool(x, guards.copy(torch.tensor([0, 3])), "max", y)

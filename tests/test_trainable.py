"""The training path, against autograd on the reference."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from benchmarks.seeded import seeded_model
from elmo_fast.backends import trainable
from elmo_fast.backends.cpu import isa
from elmo_fast.backends.trainable.native_steps import NativeSteps
from elmo_fast.backends.trainable.torch_steps import TorchSteps
from elmo_fast.model import bilm
from elmo_fast.model.weights import lstm_names
from tests.support.compare import assert_close
from tests.support.models import CONFIGS, TINY

STEP_ROWS = [5, 5, 4, 4, 4, 2, 2, 2, 2, 1, 1]
ROWS = 6  # the last never runs


@pytest.fixture(params=[TorchSteps, NativeSteps])
def steps(request, monkeypatch):
    """Each kind of steps in turn. Afterwards, it must be the only one that went backward."""
    kind, ran = request.param, set()
    if kind is TorchSteps:
        monkeypatch.setenv(isa.VARIABLE, "portable")
    elif "avx2" not in isa.supported():
        pytest.skip("needs AVX2")
    backward = kind.backward
    monkeypatch.setattr(kind, "backward", lambda *each: ran.add(type(each[0])) or backward(*each))
    yield
    assert ran == {kind}


def leaves(config, dtype=torch.float32):
    """Weights, inputs and a start state, by name."""
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    values = {
        **{name: w for name, w in seeded_model(config).weights.items() if "_elmo_lstm" in name},
        "inputs": draw(2, sum(STEP_ROWS), config.projection_dim),
        "hidden": draw(config.lstm_layers, 2, ROWS, config.projection_dim),
        "cell": draw(config.lstm_layers, 2, ROWS, config.cell_dim),
    }
    return {name: value.to(dtype).requires_grad_() for name, value in values.items()}


def run(path, config, values):
    state = values["hidden"], values["cell"]
    return path.run_bilstm(config, values, values["inputs"], STEP_ROWS, *state)


def loss_of(*results):
    """It weighs neighbouring values differently, and is not linear."""
    return sum(
        (each + torch.arange(each.numel()).view_as(each) % 7).sin().sum() for each in results
    )


def gradients(loss, values, **keywords):
    return torch.autograd.grad(loss, [v for v in values.values() if v.requires_grad], **keywords)


def assert_each_close(ours, theirs, tolerance="float32"):
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair, tolerance)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_lstms_values_and_gradients_are_the_references(name, steps, monkeypatch):
    config = CONFIGS[name]
    exact, values = leaves(config, torch.float64), leaves(config)
    expected = run(bilm, config, exact)
    if config.cell_clip:
        for state, clip in zip(
            expected[1:], (config.projection_clip, config.cell_clip), strict=True
        ):
            assert 0 < (state.abs() == clip).double().mean() < 0.9
    monkeypatch.delattr(bilm, "run_lstm")
    results = run(trainable, config, values)
    assert_each_close(results, expected)
    assert_each_close(gradients(loss_of(*results), values), gradients(loss_of(*expected), exact))


def test_tokens_that_come_as_rows_of_distinct_vectors(steps):
    values = leaves(TINY)
    vectors, state = values["inputs"][0, :9], (values["hidden"], values["cell"])
    rows = torch.arange(2 * sum(STEP_ROWS)).view(2, -1) % 8  # the last vector is never read
    ours = trainable.run_bilstm(TINY, values, rows, STEP_ROWS, *state, vectors)
    theirs = bilm.run_bilstm(TINY, values, vectors[rows], STEP_ROWS, *state)
    assert_each_close(ours, theirs)
    expected = gradients(loss_of(*theirs), values, retain_graph=True)
    for create_graph in True, False:
        assert_each_close(gradients(loss_of(*ours), values, create_graph=create_graph), expected)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", ["inputs", "hidden", "cell", *lstm_names(1, 0)])
def test_one_tensor_may_be_all_that_trains(name, create_graph):
    values = {key: value.requires_grad_(key == name) for key, value in leaves(TINY).items()}
    assert_each_close(
        *(
            gradients(loss_of(*run(path, TINY, values)), values, create_graph=create_graph)
            for path in (trainable, bilm)
        )
    )


@pytest.mark.parametrize("torch_tells", [True, False])
def test_a_retained_graph_gives_the_same_gradients_again(torch_tells, steps, monkeypatch):
    if not torch_tells:
        monkeypatch.delattr(torch._C._autograd, "_get_current_graph_task_keep_graph")
    values = leaves(TINY)
    loss = loss_of(*run(trainable, TINY, values))
    assert_close(gradients(loss, values, retain_graph=True), gradients(loss, values), "exact")


@pytest.mark.parametrize("tied", [False, True])
def test_double_backward(tied):
    def of_a_gradient_penalty(path):
        values = leaves(TINY, torch.float64)
        if tied:
            values[lstm_names(1, 0).input] = values[lstm_names(0, 0).input]
        first = gradients(loss_of(*run(path, TINY, values)), values, create_graph=True)
        return gradients(sum(gradient.square().sum() for gradient in first), values)

    assert_each_close(of_a_gradient_penalty(trainable), of_a_gradient_penalty(bilm))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode():
    values = leaves(TINY)
    with forward_ad.dual_level():
        values["inputs"] = forward_ad.make_dual(values["inputs"], values["inputs"].cos())
        results = (run(path, TINY, values)[0] for path in (trainable, bilm))
        assert_close(*(forward_ad.unpack_dual(result).tangent for result in results), "float32")


@pytest.mark.parametrize("through_vmap", [False, True])
def test_a_batch_of_gradients(through_vmap):
    def jacobian(path):
        values = leaves(TINY)
        ends = torch.stack([loss_of(result) for result in run(path, TINY, values)])
        if through_vmap:
            return torch.func.vmap(lambda seed: gradients(ends, values, grad_outputs=seed))(
                torch.eye(3)
            )
        return gradients(ends, values, grad_outputs=torch.eye(3), is_grads_batched=True)

    assert_each_close(jacobian(trainable), jacobian(bilm))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant, steps):
    def of_inputs(inputs):
        return loss_of(*run(trainable, TINY, values | {"inputs": inputs}))

    values = leaves(TINY)
    expected = gradients(loss_of(*run(bilm, TINY, values)), values)
    checkpoint(of_inputs, values["inputs"], use_reentrant=reentrant).backward()
    assert_each_close([value.grad for value in values.values()], expected)


def test_function_transforms():
    def first_gradient(path):
        values = leaves(TINY)
        return torch.func.grad(lambda each: loss_of(*run(path, TINY, each)))(values).values()

    assert_each_close(first_gradient(trainable), first_gradient(bilm))


@pytest.mark.parametrize("create_graph", [False, True])
def test_under_autocast_the_gradients_are_as_close_as_the_references(create_graph):
    config = replace(TINY, cell_clip=None, projection_clip=None)  # rounding would flip a clip
    values, found = leaves(config), []
    for path, reduced in ((bilm, False), (bilm, True), (trainable, True)):
        with torch.autocast("cpu", enabled=reduced):
            outputs, _, cell = run(path, config, values)
        assert (outputs.dtype == torch.bfloat16, cell.dtype) == (reduced, torch.float32)
        each = gradients(loss_of(outputs.float(), cell), values, create_graph=create_graph)
        found.append(torch.cat([gradient.flatten() for gradient in each]))
    exact, theirs, ours = found
    assert 0 < (ours - exact).norm() < 1.25 * (theirs - exact).norm()


@pytest.mark.parametrize("name", ["odd", "tanh_deep", "bare"])
def test_the_token_encoders_values_and_gradients_are_the_references(name):
    model = seeded_model(CONFIGS[name])
    # Several groups; every length, to beyond the width; repeats; and AllenNLP's padding.
    tokens = ["", *(f"{number % 150}{'x' * (number % 50)}" for number in range(200))]
    characters = model.vocabulary.ids(tokens).characters
    characters = np.concatenate([characters, np.zeros_like(characters[:2])])
    values = {n: w.requires_grad_() for n, w in model.weights.items() if "_token_embedder" in n}
    distinct, rows = trainable.encode_tokens(model.config, values, characters)
    vectors = distinct[rows]
    expected = bilm.encode_tokens(model.config, values, torch.from_numpy(characters))
    assert_close(vectors, expected, "float32")
    assert_each_close(gradients(loss_of(vectors), values), gradients(loss_of(expected), values))


def test_only_distinct_tokens_and_one_window_of_filler_are_encoded(tiny_model):
    with torch.profiler.profile(record_shapes=True) as profile:
        characters = tiny_model.vocabulary.ids(["the", "cat"] * 500).characters
        trainable.encode_tokens(TINY, tiny_model.weights, characters)
    shapes = {(event.name, tuple(event.input_shapes[0])) for event in profile.events()}
    assert {shape[0] for name, shape in shapes if name == "aten::linear"} == {2}
    assert {shape[2] for name, shape in shapes if name == "aten::conv1d"} == {2 + 3 + 3}

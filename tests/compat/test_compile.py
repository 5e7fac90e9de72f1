"""`torch.compile` holds a whole model in one graph, and computes what eager mode does."""

import copy

import pytest
import torch

from elmo_fast import batch_to_ids
from tests.compat.jobs import CALLS, WORDS, word_ids
from tests.compat.support import IDS, Tagger, differ, gradients_of, make_elmo
from tests.support.compare import assert_close

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_graphs():
    torch.compiler.reset()


def states_of(model):
    return model.elmo._elmo_lstm._elmo_lstm._states


@pytest.mark.parametrize(
    ("compiler", "arguments", "calls"),
    [
        ("aot_eager", {"do_layer_norm": True}, CALLS),
        ("aot_eager", {"requires_grad": True, "vocab_to_cache": WORDS}, [CALLS[1], CALLS[3]]),
        ("inductor", {}, [CALLS[1]] * 3),  # each new shape takes seconds
    ],
    ids=["frozen", "trained", "inductor"],
)
def test_stateful_calls_and_gradients(
    compiler, arguments, calls, tiny_model, engine_runs, comparisons
):
    model = Tagger(make_elmo(tiny_model, stateful=True, **arguments))
    plain, compiled = copy.deepcopy(model), torch.compile(model, backend=compiler, fullgraph=True)
    for batch in calls:
        inputs = batch_to_ids(batch), word_ids(batch) if "vocab_to_cache" in arguments else None
        results = compiled(*inputs), plain(*inputs)
        assert_close(*results, "float32")
        assert_close(states_of(model), states_of(plain), "float32")
        sum(result.square().sum() for result in results).backward()
    assert_close(gradients_of(model), gradients_of(plain), "float32")
    assert model.elmo.scalar_mix_0.gamma.grad.abs() > 0
    assert engine_runs == ([] if "requires_grad" in arguments else ["cpu"] * 2 * len(calls))
    assert not comparisons


@torch.no_grad()
def test_one_graph_serves_two_models_and_sees_new_weights(tiny_model):
    graphs = []

    @torch.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    def from_zero(model):
        model.elmo._elmo_lstm._elmo_lstm.reset_states()
        return model(IDS)

    first = Tagger(make_elmo(tiny_model, stateful=True))
    second = copy.deepcopy(first)
    before = from_zero(second)
    second.elmo._elmo_lstm._token_embedder._projection.weight.data.mul_(2)
    assert differ(from_zero(second), before)
    assert_close(from_zero(first), before, "exact")
    [graph] = graphs
    assert "elmo_fast.bilm" in graph.code


@pytest.mark.parametrize("view", [torch.Tensor.detach, torch.Tensor.numpy, torch.from_dlpack])
def test_one_value_written_through_an_earlier_view(view, tiny_model):
    model = Tagger(make_elmo(tiny_model))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    bias = view(model.elmo._elmo_lstm._token_embedder._projection.bias)
    before = compiled(IDS)
    bias[0] += 1
    assert differ(compiled(IDS), before)
    assert_close(compiled(IDS), copy.deepcopy(model)(IDS), "float32")


@torch.no_grad()
def test_a_hook_runs_in_a_compiled_model(tiny_model):
    model = Tagger(make_elmo(tiny_model))
    before = model(IDS)
    model.elmo._elmo_lstm._token_embedder._projection.register_forward_hook(lambda *x: -x[-1])
    result = torch.compile(model, backend="eager")(IDS)
    assert differ(result, before)
    assert_close(result, model(IDS), "float32")

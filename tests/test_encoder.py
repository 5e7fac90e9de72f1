"""`Encoder`'s public behaviour, on the two back ends that run everywhere."""

import pickle
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
import torch

from elmo_fast import BackendError, Encoder, ModelError
from elmo_fast.model import LearnedMix
from elmo_fast.text.check import SAMPLE
from elmo_fast.text.warm_up import WARM_UP_TEXT
from tests.support.compare import assert_close
from tests.support.models import SENTENCES, reference_vectors

DIM = 32


@pytest.fixture(params=["cpu", "torch"])
def make(request, tiny_model):
    return lambda **settings: Encoder(tiny_model, backend=request.param, device="cpu", **settings)


@pytest.fixture
def encoder(make):
    return make()


@pytest.fixture(scope="module")
def expected(tiny_model):
    return reference_vectors(tiny_model, SENTENCES)


def test_from_files_and_from_a_folder(tiny_folder, expected):
    files = tiny_folder / "options.json", tiny_folder / "weights.hdf5"
    for encoder in Encoder.from_files(*files, backend="cpu"), Encoder(tiny_folder, device="cpu"):
        assert (encoder.dim, encoder.num_layers, encoder.device.type) == (DIM, 3, "cpu")
        assert_close(encoder.embed(SENTENCES), expected, "float32")


@pytest.mark.parametrize(
    ("layers", "select"),
    [
        ("all", lambda x: x),
        ("top", lambda x: x[2]),
        ("average", lambda x: x.mean(0)),
        ("sum", lambda x: x.sum(0)),
        ("concat", np.hstack),
        (0, lambda x: x[0]),
        (-2, lambda x: x[1]),
        (np.int64(1), lambda x: x[1]),
        ([1], lambda x: x[[1]]),
        ([-1, 0, 2], lambda x: x[[2, 0, 2]]),
    ],
)
def test_layers_and_pooling(encoder, expected, layers, select):
    wanted = [select(vectors) for vectors in expected]
    actual = encoder.embed(SENTENCES, layers)
    assert all(part.dtype == np.float32 and part.flags.c_contiguous for part in actual)
    assert_close(actual, wanted, "float32")
    for pooling in "mean", "max":
        pooled = np.stack([getattr(vectors, pooling)(-2) for vectors in wanted])
        assert_close(encoder.encode(SENTENCES, layers, pooling), pooled, "float32")


@pytest.mark.parametrize(
    ("layers", "weights", "of_all"),
    [
        ("all", [0.5, -1, 2], [0.5, -1, 2]),
        ("average", np.array([1, 2, 0]), [1, 2, 0]),
        ([-1, 0], torch.tensor([0.25, 3], requires_grad=True), [3, 0, 0.25]),
    ],
)
def test_layer_weights(encoder, expected, layers, weights, of_all):
    wanted = [np.tensordot(of_all, vectors, 1) for vectors in expected]
    for method in encoder.embed, encoder.embed_iter:
        assert_close(list(method(SENTENCES, layers, layer_weights=weights)), wanted, "float32")
    pooled = encoder.encode(SENTENCES, layers, "max", layer_weights=weights)
    assert_close(pooled, np.stack([vectors.max(0) for vectors in wanted]), "float32")


def test_the_learned_mix(tiny_model, expected):
    mixes = LearnedMix("input", (0.5, -1, 2), False), LearnedMix("output", (3, 0, 1), False)
    one, two = (Encoder(replace(tiny_model, mixes=mixes[:count])) for count in (1, 2))
    for encoder, layers, mix in (one, "learned", mixes[0]), (two, "learned:output", mixes[1]):
        wanted = [np.tensordot(mix.weights, vectors, 1) for vectors in expected]
        assert_close(
            pickle.loads(pickle.dumps(encoder)).embed(SENTENCES, layers), wanted, "float32"
        )


@pytest.mark.parametrize(
    ("layer_norms", "layers", "message"),
    [
        ([], "learned", "holds no learned mix"),
        ([False, False], "learned", "one of 'learned:0', 'learned:1'"),
        ([False], "learned:1", "has no mix '1'"),
        ([True], "learned", "depend on its batch"),
        ([None], "learned", "nothing records.*layer weights 1,2,3"),
    ],
)
def test_a_learned_mix_that_is_in_doubt_is_refused(tiny_model, layer_norms, layers, message):
    mixes = tuple(LearnedMix(str(n), (1, 2, 3), norm) for n, norm in enumerate(layer_norms))
    with pytest.raises(ValueError, match=message):
        Encoder(replace(tiny_model, mixes=mixes)).embed("a", layers)


def test_another_tokenizer_shares_the_loaded_model(encoder):
    other = encoder.with_tokenizer("chars")
    assert other._engine is encoder._engine
    assert (other.tokenize("ab c"), encoder.tokenize("ab c")) == (["a", "b", "c"], ["ab", "c"])


def test_combined_layers_of_nothing(encoder):
    assert encoder.embed("", "concat").shape == (0, 3 * DIM)
    assert encoder.encode([], "concat").shape == (0, 3 * DIM)
    assert encoder.encode("a b", layer_weights=[0, 0, 0]).tolist() == [0] * DIM


def test_the_arguments_of_sentence_transformers(encoder):
    array = encoder.encode(SENTENCES, batch_size=2, convert_to_numpy=True, show_progress_bar=None)
    assert_close(array, encoder.encode(SENTENCES), "exact")
    tensors = encoder.encode(SENTENCES, convert_to_numpy=False)
    assert [type(tensor) for tensor in tensors] == [torch.Tensor] * len(SENTENCES)
    assert isinstance(tensors, list)
    assert_close(tensors, list(array), "exact")
    assert encoder.encode("a", convert_to_numpy=False).size() == (DIM,)
    both = encoder.encode(SENTENCES, convert_to_numpy=False, convert_to_tensor=True)
    assert both.size() == array.shape


def test_normalising_comes_last(encoder, expected):
    pooled = np.stack([vectors.mean(1) for vectors in expected])
    actual = encoder.encode([*SENTENCES, ""], "all", normalize_embeddings=True)
    assert_close(actual[:-1], pooled / np.linalg.norm(pooled, axis=-1, keepdims=True), "float32")
    assert not actual[-1].any()


def test_a_lone_string_is_one_sentence(encoder):
    assert encoder.embed("I ate").shape == (3, 2, DIM)
    assert encoder.encode("I ate").shape == (DIM,)
    assert [part.shape for part in encoder.embed(["I", "ate"])] == [(3, 1, DIM)] * 2


def test_the_forms_of_a_sentence_agree(make):
    wanted = make().embed([["a", "b"]])
    for sentences in [" a\tb\n"], [("a", "b")], np.array([["a", "b"]]), iter([iter("ab")]):
        assert_close(make().embed(sentences), wanted, "exact")
    assert_close(make(tokenizer=list).embed(["ab"]), wanted, "exact")


def test_empty_input(encoder):
    assert encoder.embed([]) == []
    assert encoder.encode([]).shape == (0, DIM)
    assert [part.shape[1] for part in encoder.embed([[], "a", ""])] == [0, 1, 0]
    assert encoder.embed([[]])[0].dtype == np.float32
    assert not encoder.encode([[], "a"], pooling="max")[0].any()


def test_tensors(encoder, expected):
    tensors = encoder.embed(SENTENCES, convert_to_tensor=True)
    assert all(isinstance(tensor, torch.Tensor) for tensor in tensors)
    assert_close(tensors, expected, "float32")
    assert isinstance(encoder.encode(SENTENCES, convert_to_tensor=True), torch.Tensor)


def test_it_has_no_memory(encoder):
    first = encoder.embed(SENTENCES)
    encoder.embed(SENTENCES)[0][:] = 0
    assert_close(encoder.embed(SENTENCES), first, "exact")


@pytest.mark.parametrize("warm_up", [True, SENTENCES[:2]])
def test_warm_up(make, tiny_model, expected, warm_up):
    text = [line.split() for line in WARM_UP_TEXT] if warm_up is True else warm_up
    actual = make(warm_up=warm_up).embed(SENTENCES)
    assert_close(actual, reference_vectors(tiny_model, SENTENCES, text), "float32")
    assert np.abs(actual[0] - expected[0]).max() > 0.1


@pytest.mark.parametrize(
    ("of_model", "given", "markers"),
    [(True, False, False), (False, None, False), (False, True, True)],
)
def test_sentence_markers_follow_the_model_unless_given(tiny_model, of_model, given, markers):
    model = replace(tiny_model, sentence_markers=of_model)
    encoder = Encoder(model, device="cpu", sentence_markers=given)
    wanted = reference_vectors(tiny_model, SENTENCES, markers=markers)
    for each in encoder, pickle.loads(pickle.dumps(encoder)):
        assert_close(each.embed(SENTENCES), wanted, "float32")


def test_embed_iter_reads_a_bounded_way_ahead(encoder):
    encoder._engine.limits = replace(encoder._engine.limits, window_bytes=10 * 3 * DIM * 4)
    numbers = count()
    endless = (f"word {number}" for number in numbers)
    assert len(list(islice(encoder.embed_iter(endless), 7))) == 7
    assert next(numbers) <= SAMPLE  # the check at the entrance reads the furthest


def test_embed_iter_gives_what_it_read_before_its_source_failed(encoder, expected):
    def source():
        yield from SENTENCES
        raise OSError("the disk is gone")

    results = []
    with pytest.raises(OSError, match="disk"):
        results.extend(encoder.embed_iter(source()))
    assert_close(results, expected, "float32")


def test_the_progress_bar(encoder, capsys):
    encoder.embed(SENTENCES)
    assert capsys.readouterr().err == ""
    encoder.embed(SENTENCES, show_progress_bar=True)
    assert f"{len(SENTENCES)}/{len(SENTENCES)}" in capsys.readouterr().err


def test_pickling(make):
    encoder = make(warm_up=["a b"], tokenizer=list)
    copy = pickle.loads(pickle.dumps(encoder))
    assert_close(copy.embed("abc"), encoder.embed("abc"), "float32")
    with pytest.raises(ModelError, match="later elmo_fast"):
        copy.__setstate__(encoder.__getstate__() | {"version": 99})


@pytest.mark.filterwarnings("error")
def test_a_pickle_whose_arrays_are_read_only(encoder):
    buffers = []
    stored = pickle.dumps(encoder, protocol=5, buffer_callback=buffers.append)  # as Ray does
    assert buffers
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)  # or it warns once in a process
    try:
        copy = pickle.loads(stored, buffers=[bytes(buffer.raw()) for buffer in buffers])
    finally:
        torch.set_warn_always(always)
    assert_close(copy.embed(SENTENCES), encoder.embed(SENTENCES), "float32")


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        (["a", ["b", "c", 3]], "sentence 1, position 2: a token must be a string, not int"),
        ([[b"a"]], "sentence 0, position 0"),
        (["a", float("nan")], "sentence 1 is float"),
        ([None], "sentence 0 is NoneType"),
        ({"text": ["a b", "c"]}, "sentences is dict"),
    ],
)
def test_what_is_no_string_is_named(encoder, sentences, message):
    with pytest.raises(TypeError, match=message):
        encoder.embed(sentences)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layers": 3}, "no layer 3"),
        ({"layers": "last"}, "expected 'all'"),
        ({"layers": []}, "layers is empty"),
        ({"layers": 1.0}, "layers holds 1.0"),
        ({"pooling": "cls"}, "'mean' or 'max'"),
        ({"layer_weights": [1, 2]}, r"2 numbers, for the layers \[0, 1, 2\]"),
        ({"layer_weights": [1, 2, float("nan")]}, "finite numbers"),
        ({"layer_weights": "123"}, "finite numbers"),
        ({"layer_weights": [1, 2, 3], "layers": "concat"}, "does not go with 'concat'"),
    ],
)
def test_bad_arguments(encoder, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        encoder.encode(["a"], **arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "onnx"}, "choose from auto"),
        ({"compute_type": "fp16"}, "choose from auto"),
        ({"device": "gpu"}, "try 'auto'"),
        ({"device": None}, "try 'auto'"),
        ({"device": "cuda:99"}, "torch sees"),
        ({"device": "meta"}, "meta"),
        ({"device": "xla"}, "cannot use here"),
        ({"device": "xpu:99"}, "cannot use here"),
        ({"warm_up": 3}, "warm_up is 3"),
        ({"cache_bytes": -1}, "cache_bytes"),
        ({"tokenizer": "nltk"}, "choose from whitespace"),
        ({"tokenizer": 3}, "expected a function"),
        ({"sentence_markers": "no"}, "expected True or False"),
        ({"backend": "torch", "compute_type": "int8"}, "no int8"),
    ],
)
def test_bad_settings(tiny_model, settings, message):
    with pytest.raises((TypeError, ValueError, BackendError), match=message):
        Encoder(tiny_model, **settings)

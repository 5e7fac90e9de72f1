"""Which back end and instruction set run, and what is said when one cannot."""

import gc
import sys
import warnings
import weakref

import pytest

from benchmarks.seeded import seeded_model
from elmo_fast import BackendError, Encoder, backends
from elmo_fast.backends import choice
from elmo_fast.backends.cpu import CpuBackend, amx, extension, isa
from elmo_fast.cli import main
from tests.support.models import TINY


@pytest.fixture
def not_built(monkeypatch, tmp_path):
    """The package's folder, with no extension in it."""
    package = tmp_path / "elmo_fast"
    package.mkdir()
    monkeypatch.setitem(sys.modules, "elmo_fast._cpu", None)
    monkeypatch.setattr(extension, "_PACKAGE", package)
    monkeypatch.setattr(choice, "_warned", set())
    return package


def test_auto_takes_the_fastest(tiny_model, monkeypatch):
    monkeypatch.delenv(isa.VARIABLE, raising=False)
    encoder = Encoder(tiny_model, device="cpu")
    assert (encoder.backend, encoder.compute_type) == ("cpu", "float32")
    assert encoder._engine.backend.isa == [n for n in isa.supported() if n != amx.NAME][-1]


def test_an_unknown_instruction_set_stops_even_auto(tiny_model, monkeypatch):
    monkeypatch.setenv(isa.VARIABLE, "sse9")
    with pytest.raises(ValueError, match=r"ELMO_FAST_CPU_ISA is 'sse9'.*choose from portable"):
        Encoder(tiny_model, device="cpu")


def test_float16_is_refused(tiny_model):
    with pytest.raises(BackendError, match="no float16"):
        Encoder(tiny_model, backend="cpu", compute_type="float16")


def test_auto_falls_back_and_warns_once(tiny_model, not_built, capsys):
    (not_built / "_cpu.not-built").write_text("no C++ compiler works")
    with pytest.warns(UserWarning, match=r"torch back end.*no C\+\+ compiler works"):
        assert Encoder(tiny_model, device="cpu").backend == "torch"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Encoder(tiny_model, device="cpu")
    assert main(["info"]) == 0
    assert "not available: its extension was not built (no C++" in capsys.readouterr().out


def test_an_explicit_choice_raises(tiny_model, not_built):
    (not_built.parent / "setup.py").touch()
    with pytest.raises(BackendError, match="hides any installed copy"):
        Encoder(tiny_model, backend="cpu")


def test_info_names_the_instruction_set(monkeypatch, capsys):
    monkeypatch.setenv(isa.VARIABLE, "portable")
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert "instruction set: portable" in printed
    assert all(f"{name} back end" in printed for name in backends.BACKENDS)


def test_the_weights_that_it_was_given_are_let_go(compute_type):
    model = seeded_model(TINY)
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in model.weights.values()]
    encoder = Encoder(model, backend="cpu", compute_type=compute_type)
    assert all(storage() is not None for storage in storages)
    del model
    gc.collect()
    assert all(storage() is None for storage in storages)
    assert encoder.embed("a b").shape == (3, 2, encoder.dim)


@pytest.mark.parametrize("from_files", [False, True])
def test_a_model_from_disk_is_let_go_as_it_is_packed(tiny_folder, monkeypatch, from_files):
    storages, held = [], []
    pack = CpuBackend._pack

    def watched(self, weights, name, *arguments, **settings):
        held.append(sum(storage() is not None for storage in storages))
        storages.append(weakref.ref(weights[name].untyped_storage()))
        return pack(self, weights, name, *arguments, **settings)

    monkeypatch.setattr(CpuBackend, "_pack", watched)
    if from_files:
        files = tiny_folder / "options.json", tiny_folder / "weights.hdf5"
        Encoder.from_files(*files, backend="cpu")
    else:
        Encoder(tiny_folder, backend="cpu")
    assert set(held) == {0}

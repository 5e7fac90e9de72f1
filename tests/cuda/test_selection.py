"""When the persistent LSTM is taken, and what users are told when it is not."""

import importlib
import sys

import numpy as np
import pytest
import torch

from elmo_fast.backends.gpu import persistent
from elmo_fast.backends.gpu.persistent import extension
from elmo_fast.model.config import RELEASED_SIZES
from tests.cuda.cases import Case
from tests.cuda.emulation import A100, H100, L4
from tests.support.models import TINY

CPU = torch.device("cpu")
ORIGINAL = RELEASED_SIZES["original"]
SETTING = "ELMO_FAST_PERSISTENT_ROWS"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("gpu", "line"),
    [
        (
            H100,
            "persistent for few rows, both directions at once: a direction takes 64 of the 132",
        ),
        (A100, "persistent for few rows, one direction a launch: a direction takes 86 of the 108"),
        (L4, "stepped, because the weights do not fit on chip"),
    ],
)
def test_the_description_of_a_plan(emulator, gpu, line):
    emulator.become(gpu)
    assert persistent.describe(ORIGINAL, CPU).startswith(line)


def test_no_plan_is_no_warning(emulator):
    emulator.become(L4)
    assert persistent.create(ORIGINAL, {}, CPU) is None


def test_without_the_extension_users_learn_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "elmo_fast._cuda", None)
    assert persistent.create(TINY, {}, torch.device("cuda")) is None
    line = persistent.describe(TINY, torch.device("cuda"))
    assert line.startswith("stepped, because the CUDA extension is not built")
    assert "ELMO_FAST_BUILD_CUDA=1" in line


def test_an_extension_that_does_not_load_warns(monkeypatch):
    def broken(name):
        raise ImportError("GLIBCXX_3.4.32 not found")

    monkeypatch.setattr(importlib, "import_module", broken)
    with pytest.warns(UserWarning, match="does not load .*GLIBCXX.*reinstall"):
        assert persistent.create(TINY, {}, torch.device("cuda")) is None


def test_a_cpu_never_reaches_the_extension(monkeypatch):
    monkeypatch.setattr(extension, "load", object)
    assert persistent.create(TINY, {}, CPU) is None
    assert "'cpu' is no NVIDIA GPU" in persistent.describe(TINY, CPU)


@pytest.mark.parametrize(
    ("status", "advice"),
    [(35, "update the driver"), (100, "CUDA_VISIBLE_DEVICES"), (209, "TORCH_CUDA_ARCH_LIST")],
)
def test_a_failure_of_cuda_warns_with_advice(emulator, status, advice):
    emulator.fail_call(1, status)
    with pytest.warns(UserWarning, match=f"without its persistent LSTM.*{advice}"):
        assert Case(TINY).create() is None
    emulator.fail_call(1, status)
    assert advice in persistent.describe(TINY, CPU)


@pytest.mark.parametrize(
    ("text", "rows"), [("", None), ("auto", None), (" 7 ", 7), ("512", 512), ("0", 0)]
)
def test_the_crossover_is_a_setting(emulator, monkeypatch, text, rows):
    monkeypatch.setenv(SETTING, text)
    assert persistent.rows_setting() == rows
    assert persistent.fits(TINY, CPU) == (rows != 0)


@pytest.mark.parametrize("text", ["-1", "513", "many", "1.5"])
def test_a_bad_setting_is_named(monkeypatch, text):
    monkeypatch.setenv(SETTING, text)
    with pytest.raises(ValueError, match=f"{SETTING} is '{text}'"):
        persistent.create(TINY, {}, CPU)
    assert SETTING in persistent.describe(TINY, CPU)


@pytest.mark.parametrize(
    ("step_rows", "first"),
    [
        ([1], 0),
        ([32, 32, 5], 0),
        ([40, 33, 32, 9, 9, 1], 2),
        ([40, 33, 9, 9, 1], 5),  # too short a tail
        ([40, 33], 2),
    ],
)
def test_it_takes_small_batches_and_tails_of_few_rows(emulator, step_rows, first):
    lstm = Case(TINY).create()
    lstm.rows = 32
    assert lstm.first_step(np.array(step_rows, np.int32)) == first

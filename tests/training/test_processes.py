"""Two processes under a real `torchrun`, on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from elmo_fast.checkpoints import load_model
from tests.support.compare import assert_close
from tests.training.runs import CONFIG, saved_state

LOOPBACK = "127.0.0.1"


def torchrun(module, *arguments):
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += [f"--master-addr={LOOPBACK}", f"--master-port={port}", f"--local-addr={LOOPBACK}"]
    interface = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    done = subprocess.run(
        [*launcher, "-m", module, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": interface, "OMP_NUM_THREADS": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.slow
def test_two_processes_train_one_model_and_resume_it(tmp_path):
    torchrun("tests.training.worker", tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    positions = saved_state(tmp_path / "unbroken")["position"]
    assert not torch.equal(*positions), "each reads its own sentences"
    for results in (first, second):
        assert results["mean"].tolist() == [1.5, 15]
        assert_close(results["unbroken"], first["unbroken"], "exact")
        assert_close(results["resumed"], first["unbroken"], "exact")
        assert "the processes differ" in results["refusal"]


@pytest.mark.slow
def test_the_command_runs_under_torchrun(corpus, tiny_flags, tmp_path):
    log = torchrun("elmo_fast", "train", corpus, tmp_path / "out", *tiny_flags, "--steps=4")
    assert log.count("step 4 of 4") == 1
    assert len(saved_state(tmp_path / "out")["position"]) == 2
    assert load_model(tmp_path / "out").config == CONFIG

"""The rows of the comparison."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from benchmarks.workload import Text
from elmo_fast.encoder import Encoder

OURS = "elmo_fast"


class Runner(Protocol):
    batch_sizes: tuple[int, ...]  # to choose from; none where there is nothing to tune
    batch_size: int
    pads: bool  # if so, it shares no work between batches, and one batch is a fair sample

    def set_threads(self, threads: int) -> None: ...

    def clear_cache(self) -> None:
        """Empty what is kept per token between calls."""

    def embed(self, sentences: Text) -> Sequence[np.ndarray]: ...


class ElmoFast:
    """With its defaults."""

    batch_sizes: tuple[int, ...] = ()
    batch_size = 0
    pads = False

    def __init__(self, folder: Path, compute_type: str) -> None:
        self._encoder = Encoder(folder, backend="cpu", compute_type=compute_type)

    def set_threads(self, threads: int) -> None:
        torch.set_num_threads(threads)

    def clear_cache(self) -> None:
        self._encoder._engine.clear_cache()  # noqa: SLF001

    def embed(self, sentences: Text) -> Sequence[np.ndarray]:
        return self._encoder.embed(sentences)


@dataclass(frozen=True)
class Library:
    title: str
    runner: str  # module:class
    packages: tuple[str, ...]


LIBRARIES = {
    OURS: Library(OURS, f"{__name__}:ElmoFast", ()),
    "allennlp": Library("AllenNLP", "benchmarks.peers.allennlp_elmo:AllenNlp", ("allennlp",)),
    "pytorch": Library("Tuned PyTorch", "benchmarks.peers.pytorch:TunedPyTorch", ()),
    "onnxruntime": Library(
        "ONNX Runtime", "benchmarks.peers.onnx_runtime:OnnxRuntime", ("onnxruntime",)
    ),
}


@dataclass(frozen=True)
class Engine:
    library: str
    compute_type: str

    @property
    def name(self) -> str:
        return f"{self.library}-{self.compute_type}"

    @property
    def title(self) -> str:
        return LIBRARIES[self.library].title

    def runner_class(self) -> Callable[[Path, str], Runner]:
        module, _, name = LIBRARIES[self.library].runner.partition(":")
        return getattr(importlib.import_module(module), name)


ENGINES = {
    engine.name: engine
    for engine in (
        Engine(OURS, "float32"),
        Engine("pytorch", "float32"),
        Engine("onnxruntime", "float32"),
        Engine("allennlp", "float32"),
        Engine(OURS, "int16"),
        Engine(OURS, "bfloat16"),
        Engine("pytorch", "bfloat16"),
        Engine(OURS, "int8"),
        Engine("onnxruntime", "int8"),
    )
}

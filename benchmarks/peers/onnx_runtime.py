"""ONNX Runtime, on the graphs that `onnx_export` writes."""

import zlib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from benchmarks.peers.tuned import State, TunedPeer
from benchmarks.workload import made_once
from elmo_fast.checkpoints import load_model
from elmo_fast.checkpoints.bilm_tf_options import read_options


def exported(folder: Path, compute_type: str) -> Path:
    """The graphs of the model in `folder`, kept beside it until the exporter changes."""

    def write(target: Path) -> None:
        from benchmarks.peers.onnx_export import export

        export(load_model(folder), compute_type, target)

    exporter = Path(__file__).with_name("onnx_export.py").read_bytes()
    stamp = zlib.crc32(exporter + version("onnxruntime").encode())
    return made_once(folder.with_name(f"{folder.name}-onnx-{compute_type}-{stamp:08x}"), write)


class OnnxRuntime(TunedPeer):
    def __init__(self, folder: Path, compute_type: str) -> None:
        self._graphs = sorted(exported(folder, compute_type).glob("*.onnx"))
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}
        self._threads = 0
        self.set_threads(torch.get_num_threads())
        super().__init__(read_options(folder / "options.json"))

    def set_threads(self, threads: int) -> None:
        if threads == self._threads:
            return
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads = threads
        # Or one session's threads would spin on the cores while the next one runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = False  # or each session would hoard its largest buffers
        self._sessions.clear()
        for path in self._graphs:
            self._sessions[path.stem] = onnxruntime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"]
            )

    def encode(self, windows: list[np.ndarray]) -> np.ndarray:
        feed = {f"windows_{index}": ids for index, ids in enumerate(windows)}
        return self._sessions["tokens"].run(None, feed)[0]

    def input_products(self, layer: int, direction: int, inputs: np.ndarray) -> np.ndarray:
        return self._sessions[f"input_{layer}_{direction}"].run(None, {"inputs": inputs})[0]

    def recur(
        self,
        layer: int,
        direction: int,
        products: np.ndarray,
        places: np.ndarray,
        step_rows: np.ndarray,
        state: State,
    ) -> tuple[np.ndarray, State]:
        ends = np.cumsum(step_rows, dtype=np.int64)
        feed = {
            "products": products,
            "places": places,
            "bounds": np.stack([ends - step_rows, ends, step_rows], axis=1),
            "steps": np.array(len(step_rows)),
            "hidden": state[0],
            "cell": state[1],
        }
        outputs, hidden, cell = self._sessions[f"recur_{layer}_{direction}"].run(None, feed)
        return outputs, (hidden, cell)

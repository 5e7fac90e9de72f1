"""A job on a private Ray with two workers, one of which is killed. `test_ray.py` runs it.

It is a program of its own, because Ray reads its settings when it is imported.
"""

import os
import signal
import sys
from pathlib import Path

import numpy as np

from elmo_fast.ray import Embedder

ROWS, BLOCKS = 120, 24
WORDS = ["the", "old", "bank", "of", "river", "gave", "way", "Zürich", "東京"]


def sentence(row):
    return " ".join(WORDS[(row * step) % len(WORDS)] for step in range(row % 7))


def private_environment(home):
    """Ray listens on every interface, reports usage and asks for cloud metadata, unless told."""
    # With usage reports off it still asks for the metadata, if it finds no such file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_DATA_USAGE_DISABLED": "1",
        "RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED": "1",
    }


def doomed_embedder(folder):
    class Doomed(Embedder):
        """The first actor to reach its third batch is killed with that batch in hand."""

        def __init__(self, **arguments):
            super().__init__(**arguments)
            self.batches = 0
            (folder / f"loaded-{os.getpid()}").touch(exist_ok=False)

        def __call__(self, batch):
            result = super().__call__(batch)
            self.batches += 1
            if self.batches == 3:
                try:
                    (folder / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return result
                os.kill(os.getpid(), signal.SIGKILL)
            return result

    return Doomed


def main(model, folder):
    import ray
    from ray._private import node, services

    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
    assert services.get_node_ip_address() == "127.0.0.1"
    # The process that would ask for cloud metadata starts even without the dashboard.
    assert callable(node.Node.start_api_server)
    node.Node.start_api_server = lambda *_, **__: None
    ray.init(
        "local",
        num_cpus=3,
        num_gpus=0,
        resources={"TPU": 0},  # on finding one, Ray would ask for cloud metadata
        include_dashboard=False,
        object_store_memory=100 << 20,
        _temp_dir=str(folder / "ray"),
    )
    try:
        rows = [{"row": row, "text": sentence(row)} for row in range(ROWS)]
        dataset = (
            ray.data.from_items(rows, override_num_blocks=BLOCKS)
            .map_batches(
                doomed_embedder(folder),
                fn_constructor_kwargs={"model": model},
                compute=ray.data.ActorPoolStrategy(size=2),
                batch_size=ROWS // BLOCKS,
                num_cpus=1,
            )
            .materialize()
        )
        dataset.write_parquet(str(folder / "parquet"))
        results = ray.data.read_parquet(str(folder / "parquet")).take_all()
    finally:
        ray.shutdown()
    vectors = [result["embedding"] for result in results]
    np.savez(folder / "results.npz", *vectors, rows=[result["row"] for result in results])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

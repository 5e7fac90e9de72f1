import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from elmo_fast.ray import Embedder
from tests.corpus import ray_job
from tests.support.compare import assert_close


@pytest.fixture
def without_ray(monkeypatch):
    """Called by hand, and not by Ray, the adapter gives a plain dictionary."""
    monkeypatch.delitem(sys.modules, "ray.data", raising=False)


@pytest.mark.usefixtures("without_ray")
def test_a_batch_keeps_its_columns_and_gains_vectors(tiny_folder, encoder):
    texts = np.array(["a b", None, np.array(["x y", "z"], object), float("nan")], object)
    sentences = ["a b", "", ["x y", "z"], ""]
    batch = {"id": np.arange(4), "text": texts}

    result = Embedder(tiny_folder)(batch)
    assert list(result) == ["id", "text", "embedding"]
    assert_close(list(result["embedding"]), encoder.embed(sentences), "float32")
    pooled = Embedder(tiny_folder, layers=0, pooling="max", output_column="v")(batch)["v"]
    assert_close(pooled, encoder.encode(sentences, 0, "max"), "float32")


@pytest.mark.usefixtures("without_ray")
def test_a_named_tokenizer_and_layer_weights(tiny_folder, encoder):
    settings = {"tokenizer": "chars", "layer_weights": [1, 0, 2]}
    batch = {"text": np.array(["MKT", "AY"])}
    batch["text"].flags.writeable = False  # as from Ray's object store
    expected = [x[0] + 2 * x[2] for x in encoder.embed(["M K T", "A Y"])]
    assert_close(list(Embedder(tiny_folder, **settings)(batch)["embedding"]), expected, "float32")
    pooled = Embedder(tiny_folder, pooling="max", **settings)(batch)["embedding"]
    assert_close(list(pooled), [x.max(0) for x in expected], "float32")


def test_mistakes_are_named(tiny_folder):
    with pytest.raises(ValueError, match="no layer 7"):
        Embedder(tiny_folder, layers=7)
    with pytest.raises(ValueError, match="pooling"):
        Embedder(tiny_folder, pooling="sum")
    with pytest.raises(ValueError, match=r"no column 'text' among \['body'\]"):
        Embedder(tiny_folder)({"body": np.array(["a"])})
    with pytest.raises(ValueError, match="output_column"):
        Embedder(tiny_folder)({"text": np.array(["a"]), "embedding": np.zeros(1)})


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="the ray extra is not installed")
def test_every_row_arrives_once_though_a_worker_is_killed(tiny_folder, encoder):
    with tempfile.TemporaryDirectory() as name:  # pytest's paths are too long for Ray's sockets
        folder = Path(name)
        subprocess.run(
            [sys.executable, ray_job.__file__, tiny_folder, folder],
            env=ray_job.private_environment(folder),
            cwd=folder,
            check=True,
            timeout=600,
        )
        assert (folder / "killed").exists()
        assert len(list(folder.glob("loaded-*"))) in (2, 3)  # the job may end before the restart
        with np.load(folder / "results.npz") as results:
            rows = results["rows"].tolist()
            vectors = [results[f"arr_{place}"] for place in range(len(rows))]
    assert sorted(rows) == list(range(ray_job.ROWS))
    assert_close(vectors, encoder.embed(map(ray_job.sentence, rows)), "float32")


@pytest.mark.slow
def test_every_batch_has_one_column_type(tiny_folder, encoder):
    accessor, types = pytest.importorskip("ray.data.block").BlockAccessor, set()
    for texts in ["a b", "c d"], ["a", "b c"], ["a"], [""]:
        block = accessor.batch_to_block(Embedder(tiny_folder)({"text": np.array(texts)}))
        types.add(str(block.schema))
        arrays = accessor.for_block(block).to_numpy()["embedding"]
        assert [a.tolist() for a in arrays] == [a.tolist() for a in encoder.embed(texts)]
    assert len(types) == 1

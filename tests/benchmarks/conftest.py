import pytest
import torch

from benchmarks.loads import Loads
from benchmarks.workload import generated_text, model_folder


@pytest.fixture(scope="package", autouse=True)
def cache(tmp_path_factory):
    """On one thread, as torch's workers spin for one another on a busy machine."""
    folder, threads = tmp_path_factory.mktemp("cache"), torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ELMO_FAST_BENCHMARK_CACHE", str(folder))
        yield folder
    torch.set_num_threads(threads)


@pytest.fixture(scope="package")
def loads():
    return Loads(generated_text(150))


@pytest.fixture(scope="package")
def toy(cache):
    return model_folder("toy")


@pytest.fixture(scope="package")
def text_file(loads, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("".join(" ".join(sentence) + "\n" for sentence in loads.bulk), "utf-8")
    return path

"""Makes `data/VERSION.tar.xz`, by running a release on tiny models.

    python -m tests.releases.store CHECKOUT

CHECKOUT is a folder that holds the release, with its CPU extension built. Run this once for each
release, after adding the cases for whatever it is the first to store. Then add its version to
`test_stored_files.VERSIONS`.
"""

import importlib
import itertools
import json
import multiprocessing
import os
import pickle
import signal
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

DATA = Path(__file__).resolve().parent / "data"
# So that jobs of a few lines have several blocks. A later release may need another row.
_BLOCK_SIZE = {
    "0.1.0": "elmo_fast.corpus.embedding.Embedding.batch_tokens",
    "0.2.0": "elmo_fast.corpus.job.embedding.Embedding.batch_tokens",
    "0.3.0": "elmo_fast.corpus.job.embedding.Embedding.batch_tokens",
}


def main(checkout):
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", HF_HUB_DISABLE_TELEMETRY="1")
    sys.addaudithook(_loopback_only)
    sys.path.insert(0, str(checkout))
    release = importlib.import_module("elmo_fast")
    del sys.path[0]  # Every other module, such as those of the tests, is today's.
    assert Path(release.__file__).is_relative_to(checkout)
    version = release.__version__
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        _write_inputs()
        # Without this, a training checkpoint would name its corpus by a path of this machine.
        with patch("os.path.abspath", _short_path):
            _store_training(version)
        with patch(_BLOCK_SIZE[version], 20):
            _store_jobs(version)
        results = {"models": _store_models(version), "pickles": _store_pickles(version)}
        _store_downloads()
        Path("results.pickle").write_bytes(pickle.dumps(results))
        _archive(DATA / f"{version}.tar.xz", [folder, checkout, sys.prefix, DATA.parents[2]])


def _write_inputs():
    from benchmarks.seeded import seeded_model
    from elmo_fast.checkpoints.bilm_tf_options import options_from_config
    from elmo_fast.model.config import Config
    from tests.checkpoints.many_langs_models import write_many_langs
    from tests.releases.inputs import write_texts
    from tests.support.models import write_folder

    config = Config(projection_dim=4, cell_dim=8, filters=((1, 2), (3, 4)), highways=1, char_dim=2)
    write_texts(Path())
    write_folder(seeded_model(config), Path("model"))
    write_many_langs(Path("many_langs"), "smallest")
    Path("train.json").write_text(json.dumps(options_from_config(config)))


def _store_training(version):
    from tests.releases.cases import TRAINING, run_command, train_command, up_to

    for name, run in up_to(version, TRAINING).items():
        run_command(train_command(run, name))
        _in_a_child(_die_saving, train_command(run, f"killed-{name}"), "checkpoint.pt", False)


def _store_jobs(version):
    from tests.releases.cases import JOBS, embed_command, run_command, up_to

    for number, (name, job) in enumerate(up_to(version, JOBS).items()):
        run_command(embed_command(job, name))
        _in_a_child(_die_saving, embed_command(job, f"killed-{name}"), "checkpoint", number % 2)


def _store_models(version):
    from tests.releases.cases import MODELS, run_command, up_to, use_model

    for command in up_to(version, MODELS).values():
        run_command(command)
    return {name: use_model(name) for name in ["model", *up_to(version, MODELS)]}


def _store_pickles(version):
    """Each object is pickled after one use. Returns what the next use gave."""
    import torch

    from tests.releases.cases import PICKLES, plain, up_to

    results = {}
    for name, (make, use) in up_to(version, PICKLES).items():
        torch.manual_seed(0)
        made = make()
        first = plain(use(made))
        Path(f"{name}.pickle").write_bytes(pickle.dumps(made))
        results[name] = plain(use(made))
        if "stateful" in name:
            assert pickle.dumps(first) != pickle.dumps(results[name])
    return results


def _store_downloads():
    from elmo_fast import Encoder
    from tests.checkpoints.editing import contents, zipped
    from tests.releases.cases import DOWNLOADS, SITE, UNFINISHED_DOWNLOAD, download_variables
    from tests.sources.server import COMMIT, Server

    files = contents(Path("model"))
    Path("model.zip").write_bytes(packed := zipped(files))
    small = "2x1024_128_2048cnn_1xhighway"
    in_hub = files | {"m/212.zip": packed}
    info = {"id": "owner/elmo", "sha": COMMIT, "siblings": [{"rfilename": n} for n in in_hub]}
    with Server() as server:
        server.files = {
            f"{SITE}/a%20model.zip": packed,
            UNFINISHED_DOWNLOAD: packed,
            "/api/models/owner/elmo/revision/main": json.dumps(info).encode(),
            "/api/models/owner/elmo/revision/v1": json.dumps(info).encode(),
            **{f"/mirror/{small}/elmo_{small}_{name}": data for name, data in files.items()},
            **{f"/owner/elmo/resolve/{COMMIT}/{name}": data for name, data in in_hub.items()},
        }
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(download_variables(server), HF_HOME=home, HF_HUB_OFFLINE="0")
            for source in DOWNLOADS:
                Encoder(source)

        def kill_the_client(_):
            time.sleep(3)  # It writes the first half meanwhile.
            multiprocessing.active_children()[0].kill()

        server.half_way = kill_the_client
        server.cut.add(UNFINISHED_DOWNLOAD)
        _in_a_child(Encoder, UNFINISHED_DOWNLOAD)


def _in_a_child(die, *arguments):
    child = multiprocessing.get_context("fork").Process(target=die, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL, arguments


def _die_saving(command, file_name, is_moved):
    """Runs a command until just before, or just after, it replaces that file a second time."""
    from tests.releases.cases import run_command

    replace, clock, saves = os.replace, time.monotonic, itertools.count(1)

    def replace_or_die(source, target):
        is_last = Path(target).name == file_name and next(saves) == 2
        if is_moved or not is_last:
            replace(source, target)
        if is_last:
            os.kill(os.getpid(), signal.SIGKILL)

    os.replace = replace_or_die
    time.monotonic = lambda: 1e6 * clock()  # A job then saves after every block.
    run_command(command)


def _archive(path, private_folders):
    def without_owner(member):
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return member

    for file in filter(Path.is_file, Path().rglob("*")):
        named = [folder for folder in private_folders if os.fsencode(folder) in file.read_bytes()]
        assert not named, f"{file} holds a path of this machine: {named}"
    with tarfile.open(path, "w:xz") as archive:
        for name in sorted(os.listdir()):
            archive.add(name, filter=without_owner)


def _short_path(path, absolute=os.path.abspath):
    return path if path in os.listdir() and os.path.isfile(path) else absolute(path)


def _loopback_only(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise RuntimeError(f"the release tried to reach {arguments[0]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

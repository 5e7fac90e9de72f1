"""Names and URLs, against a server on loopback."""

import io
import multiprocessing
import os
import re
import signal
import sys
import threading
from pathlib import Path

import pytest

from elmo_fast import Elmo, ElmoEmbedder, Encoder, batch_to_ids
from elmo_fast.checkpoints import load_files, load_model, native
from elmo_fast.sources import downloads, released_urls, transfer
from elmo_fast.sources.cache import cache_folder
from tests.checkpoints.editing import assert_same_model, contents, tarred, zipped
from tests.support.compare import assert_close
from tests.support.models import SENTENCES

BASE = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo"
PT = "contributed/pt"


def pair(name):
    return f"{name}/elmo_{name}_options.json", f"{name}/elmo_{name}_weights.hdf5"


PUBLISHED = {
    "small": pair("2x1024_128_2048cnn_1xhighway"),
    "medium": pair("2x2048_256_2048cnn_1xhighway"),
    "original": pair("2x4096_512_2048cnn_2xhighway"),
    "5.5b": pair("2x4096_512_2048cnn_2xhighway_5.5B"),
    "pubmed": (
        "contributed/pubmed/elmo_2x4096_512_2048cnn_2xhighway_options.json",
        "contributed/pubmed/elmo_2x4096_512_2048cnn_2xhighway_weights_PubMed_only.hdf5",
    ),
    "portuguese": (f"{PT}/wikipedia/options.json", f"{PT}/wikipedia/elmo_pt_weights.hdf5"),
    "portuguese-brwac": (f"{PT}/brwac/options.json", f"{PT}/brwac/elmo_pt_weights_dgx1.hdf5"),
}
OPTIONS, WEIGHTS = (f"/mirror/{path}" for path in PUBLISHED["small"])
SECONDS = 120  # a wait that only a broken test reaches


def publish(server, folder, name):
    paths = [f"/mirror/{path}" for path in PUBLISHED[name]]
    server.files.update(zip(paths, contents(folder).values(), strict=True))
    return paths


@pytest.fixture
def mirror(server, folder):
    publish(server, folder, "small")
    return server


def cached_files(cache):
    """Without locks, and the hidden folders of unfinished downloads."""
    files = filter(Path.is_file, cache.rglob("[!.]*"))
    return sorted(path.name for path in files if path.parent.suffix != ".partial")


def names(*paths):
    return [path.rpartition("/")[2] for path in paths]


@pytest.mark.parametrize("name", PUBLISHED)
def test_name_is_downloaded_once(server, folder, model, name):
    paths = publish(server, folder, name)
    for _ in range(2):
        assert_same_model(load_model(name), model)
    assert server.requests == paths
    tokenizers = {load_model(name).tokenizer, load_files(*released_urls(name)).tokenizer}
    assert tokenizers == {None if "portuguese" in name else "words"}
    assert released_urls(name) == tuple(f"{BASE}/{path}" for path in PUBLISHED[name])


def test_a_mirror_with_the_former_portuguese_paths(server, folder, model):
    paths = [f"/mirror/{PT}/elmo_pt_{name}" for name in contents(folder)]
    server.files.update(zip(paths, contents(folder).values(), strict=True))
    assert_same_model(load_model("portuguese"), model)


def test_original_is_the_default(server, folder, model):
    paths = publish(server, folder, "original")
    assert Encoder(backend="torch").dim == model.config.dim
    assert server.requests == paths


@pytest.mark.parametrize("base", [BASE, "https://allennlp.s3.amazonaws.com/models/elmo"])
def test_published_urls_share_the_mirror_and_the_cache_with_names(mirror, model, base):
    options, weights = (f"{base}/{path}" for path in PUBLISHED["small"])
    for loaded in (load_files(options, weights), load_model(weights), load_model("small")):
        assert_same_model(loaded, model)
    assert mirror.requests == [OPTIONS, WEIGHTS]


def test_urls_in_allennlps_classes(mirror, folder):
    def vectors(files):
        mixed = Elmo(*files, 1, dropout=0)(batch_to_ids(SENTENCES))["elmo_representations"]
        return [mixed, ElmoEmbedder(*files).embed_sentence(SENTENCES[0])]

    urls = [f"{BASE}/{path}" for path in PUBLISHED["small"]]
    assert_close(vectors(urls), vectors(sorted(folder.iterdir())), "exact")
    assert mirror.requests == [OPTIONS, WEIGHTS]


def test_embedders_default_is_the_original(server, folder):
    paths = publish(server, folder, "original")
    ElmoEmbedder()
    assert server.requests == paths


def test_any_urls(server, folder, model):
    server.files = contents(folder, "/a/")
    options, weights = (server.url + path for path in server.files)
    assert_same_model(load_files(options, weights), model)
    assert_same_model(load_files(folder / "options.json", weights), model)
    assert_same_model(load_files(options, folder / "weights.hdf5"), model)
    assert server.requests == list(server.files)


@pytest.mark.parametrize("path", ["/212.zip", "/get", "/", "/..%2F..%2F..%2Fout"])
def test_url_of_an_archive(server, folder, model, cache, path):
    server.files[path] = zipped(contents(folder))
    assert_same_model(load_model(f"{server.url}{path}?id=1"), model)
    assert len(cached_files(cache / "urls")) == 1


def test_urls_that_end_alike_are_kept_apart(server, folder, many_langs_folder):
    for path, source in (("/a/model.zip", folder), ("/b/model.zip", many_langs_folder)):
        server.files[path] = zipped(contents(source))
        assert_same_model(load_model(server.url + path), load_model(source))


def test_a_full_cache_needs_no_network_and_is_not_written_to(mirror, model, cache, monkeypatch):
    load_model("small")
    for lock in cache.rglob("*.lock"):
        lock.unlink()
    before = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    monkeypatch.setenv("ELMO_FAST_MIRROR", "offline:")
    assert_same_model(load_model("small"), model)
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == before


def test_following_the_offline_error_by_hand_works(mirror, model):
    mirror.__exit__()
    with pytest.raises(OSError, match="could not download") as failure:
        load_model("small")
    steps = re.findall(r"\n  (\S+)\n    as (.+)", str(failure.value))
    assert [url for url, _ in steps] == [mirror.url + OPTIONS, mirror.url + WEIGHTS]
    for url, place in steps:
        Path(place).write_bytes(mirror.files[url.removeprefix(mirror.url)])
    assert_same_model(load_model("small"), model)


def test_missing_file(mirror):
    del mirror.files[WEIGHTS]
    with pytest.raises(OSError, match=r"could not download \S+weights\.hdf5 \(404"):
        load_model("small")


@pytest.mark.parametrize("announce_length", [True, False])
@pytest.mark.parametrize("kind", ["json", "hdf5", "zip", "tar.gz", "safetensors"])
def test_dropped_connection_caches_nothing(server, folder, model, cache, kind, announce_length):
    files = contents(folder)
    native.save(model, folder / "native")
    path = f"/file.{kind}"
    server.files[path] = {
        "json": files["options.json"],
        "hdf5": files["weights.hdf5"],
        "zip": zipped(files),
        "tar.gz": tarred(files),
        "safetensors": (folder / "native").read_bytes(),
    }[kind]
    server.cut, server.announce_length, server.ranges = {path}, announce_length, "ignored"
    with pytest.raises(OSError, match="could not download"):
        downloads.fetch(server.url + path)
    assert cached_files(cache) == []
    server.cut = set()
    assert downloads.fetch(server.url + path)[0].read_bytes() == server.files[path]


@pytest.mark.parametrize("page", [b"", b"\n<!DOCTYPE html><title>Sign in</title>"])
def test_login_page_is_not_cached(mirror, cache, page):
    mirror.files[WEIGHTS] = page
    with pytest.raises(OSError, match="a web page, or nothing"):
        load_model("small")
    assert cached_files(cache) == names(OPTIONS)


def test_silent_server_times_out(mirror, monkeypatch):
    monkeypatch.setattr(transfer, "_TIMEOUT_SECONDS", 0.05)
    done, mirror.ranges = threading.Event(), "ignored"
    mirror.half_way = lambda path: done.wait(SECONDS)
    with pytest.raises(OSError, match="in vain"):
        load_model("small")
    done.set()


def test_file_damaged_in_the_cache_is_downloaded_again(mirror, model):
    weights = downloads.fetch(*released_urls("small"))[1]
    weights.write_bytes(weights.read_bytes()[:1000])
    assert_same_model(load_model("small"), model)
    assert mirror.requests == [OPTIONS, WEIGHTS, WEIGHTS]


def start_loading(barrier=None):
    def work():
        if barrier:
            barrier.wait(SECONDS)
        load_model("small")

    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(SECONDS)
    return process.exitcode


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_interrupt_in_mid_download(mirror, model, cache, stop):
    reached, done = threading.Event(), threading.Event()
    mirror.half_way = lambda path: path == WEIGHTS and (reached.set(), done.wait(SECONDS))
    process = start_loading()
    assert reached.wait(SECONDS)
    os.kill(process.pid, stop)
    assert exit_code(process) in (1, -signal.SIGKILL)
    done.set()
    assert not (cache / "small" / names(WEIGHTS)[0]).exists()

    assert_same_model(load_model("small"), model)
    assert cached_files(cache) == names(OPTIONS, WEIGHTS)
    assert mirror.requests == [OPTIONS, WEIGHTS, WEIGHTS]
    assert not list(cache.rglob(".*partial*"))


def test_parallel_processes_download_once(mirror, cache):
    mirror.half_way = lambda path: threading.Event().wait(0.2)  # so that the others arrive
    barrier = multiprocessing.get_context("fork").Barrier(4)
    processes = [start_loading(barrier) for _ in range(4)]
    assert [exit_code(process) for process in processes] == [0] * 4
    assert mirror.requests == [OPTIONS, WEIGHTS]
    assert cached_files(cache) == names(OPTIONS, WEIGHTS)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_bar_shows_on_a_terminal_only(mirror, monkeypatch, terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Screen())
    load_model("small")
    shown = sys.stderr.getvalue()
    assert re.search(r"weights\.hdf5: 100%", shown) if terminal else shown == ""


def test_cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("ELMO_FAST_CACHE", "~/chosen")
    assert cache_folder() == tmp_path / "chosen"
    monkeypatch.delenv("ELMO_FAST_CACHE")
    assert cache_folder() == tmp_path / "xdg" / "elmo_fast"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder() == tmp_path / ".cache" / "elmo_fast"


def test_cache_that_cannot_be_written(mirror, cache):
    cache.write_text("a file in the way")
    with pytest.raises(OSError, match="ELMO_FAST_CACHE moves the cache"):
        load_model("small")

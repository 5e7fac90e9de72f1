"""`hf://`, through the real client library, against a server on loopback that acts as the Hub."""

import json
import re
import shutil
import sys
import time

import pytest
from huggingface_hub import constants, file_download, hf_hub_url

from elmo_fast import ModelError
from elmo_fast.checkpoints import load_files, load_model, native
from tests.checkpoints.editing import assert_same_model, contents, zipped
from tests.sources.server import COMMIT


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    # The library has read its environment already.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_CACHE": str(tmp_path / "hub_cache"),
    }.items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download, name, value, raising=False)  # older versions' copies
    assert hf_hub_url("owner/elmo", "file", endpoint=server.url).startswith(server.url)
    return server


def publish(hub, files, repo="owner/elmo", revision="main", kind="models"):
    info = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    hub.files[f"/api/{kind}/{repo}/revision/{revision}"] = json.dumps(info).encode()
    place = f"/{kind}/{repo}/resolve/{COMMIT}".removeprefix("/models")
    hub.files.update({f"{place}/{name}": data for name, data in files.items()})


def test_only_the_model_is_downloaded_and_only_once(hub, folder, model):
    publish(hub, contents(folder) | {"README.md": b"text", "corpus.txt": b"text"})
    for _ in range(2):
        assert_same_model(load_model("hf://owner/elmo"), model)
    assert [path.rpartition("/")[2] for path in hub.requests] == ["main", *contents(folder)]


def test_other_formats(hub, model, many_langs_folder, tmp_path):
    publish(hub, contents(many_langs_folder), "owner/chinese")
    assert_same_model(load_model("hf://owner/chinese"), load_model(many_langs_folder))
    native.save(model, tmp_path / "saved")
    publish(hub, {"model.safetensors": (tmp_path / "saved").read_bytes()})
    assert_same_model(load_model("hf://owner/elmo"), model)


def test_repository_that_holds_an_archive(hub, folder, model):
    publish(hub, {"212.zip": zipped(contents(folder))})
    with pytest.raises(OSError, match=r"add its path to the address.*212\.zip"):
        load_model("hf://owner/elmo")
    assert_same_model(load_model("hf://owner/elmo/212.zip"), model)


@pytest.mark.parametrize("revision", ["v1.0", "refs%2Fpr%2F1", "refs/pr/1"])
def test_revision(hub, folder, model, revision):
    publish(hub, contents(folder), revision=revision.replace("/", "%2F"))
    assert_same_model(load_model(f"hf://owner/elmo@{revision}"), model)
    with pytest.raises(OSError, match="could not download"):
        load_model("hf://owner/elmo")


def test_the_type_of_repository(hub, folder, model, many_langs_folder):
    publish(hub, contents(folder))
    publish(hub, contents(many_langs_folder), kind="datasets")
    assert_same_model(load_model("hf://datasets/owner/elmo"), load_model(many_langs_folder))
    assert_same_model(load_model("hf://models/owner/elmo"), model)
    hub.requests.clear()
    assert_same_model(load_model("hf://owner/elmo"), model)
    assert hub.requests == []


@pytest.mark.parametrize("fault", [429, "hang up", "cut"])
@pytest.mark.parametrize("request_number", [0, 2], ids=["listing", "weights"])
def test_the_client_tries_again(hub, folder, model, monkeypatch, fault, request_number):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    publish(hub, contents(folder))
    hub.faults = [None] * request_number + [fault]
    assert_same_model(load_model("hf://owner/elmo"), model)
    assert len(hub.requests) == 4


def test_folders_and_files_of_a_repository(hub, folder, model, many_langs_folder):
    publish(hub, contents(folder, "en/") | contents(many_langs_folder, "zh/"))
    assert_same_model(load_model("hf://owner/elmo/en/"), model)
    assert not any("/zh/" in path for path in hub.requests)
    options, weights = (f"hf://owner/elmo/en/{name}" for name in contents(folder))
    assert_same_model(load_files(options, weights), model)
    with pytest.raises(ModelError, match="more than one model"):
        load_model("hf://owner/elmo")


def test_weights_never_take_the_options_of_another_address(hub, folder):
    publish(hub, contents(folder))
    publish(hub, contents(folder), "owner/other")
    load_files("hf://owner/other/options.json", folder / "weights.hdf5")
    with pytest.raises(ModelError, match="Name both files"):
        load_model("hf://owner/elmo/weights.hdf5")


def test_half_a_repository_is_not_cached(hub, folder, model):
    publish(hub, contents(folder))
    del hub.files[f"/owner/elmo/resolve/{COMMIT}/weights.hdf5"]
    with pytest.raises(OSError, match="could not download"):
        load_model("hf://owner/elmo")
    publish(hub, contents(folder))
    assert_same_model(load_model("hf://owner/elmo"), model)


def test_following_the_error_by_hand_works(hub, folder, model):
    with pytest.raises(OSError, match="could not download") as failure:
        load_model("hf://owner/elmo")
    shutil.copytree(folder, re.search("save it as (.+)", str(failure.value))[1])
    assert_same_model(load_model("hf://owner/elmo"), model)


def test_the_missing_library_is_named(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(OSError, match="pip install huggingface_hub"):
        load_model("hf://owner/elmo")


def test_listed_file_that_points_outside_is_never_fetched(hub, folder, model):
    publish(hub, contents(folder) | {"../../out.json": b"{}", "/out.json": b"{}"})
    assert_same_model(load_model("hf://owner/elmo"), model)
    assert not any("out.json" in path for path in hub.requests)


@pytest.mark.parametrize(
    "address", ["hf://elmo", "hf://../elmo", "hf://a/b/../c", "hf://a/b@", "hf://buckets/a/b"]
)
def test_malformed_address(hub, address):
    with pytest.raises(ValueError, match=re.escape(address)):
        load_model(address)
    assert hub.requests == []

"""Downloads from a server on loopback that fails in each way that real ones do."""

import pytest

from elmo_fast.checkpoints import load_model
from elmo_fast.sources import downloads, retries
from tests.checkpoints.editing import assert_same_model, contents, tarred

PATH = "/weights.hdf5"


@pytest.fixture
def content(server, folder):
    server.files[PATH] = (folder / "weights.hdf5").read_bytes()
    return server.files[PATH]


def fetch(server):
    return downloads.fetch(server.url + PATH)[0].read_bytes()


@pytest.mark.parametrize("fault", [500, 502, 503, 429, "hang up"])
def test_a_passing_failure_is_tried_again(server, content, fault):
    server.faults = [fault] * (retries.TRIES - 1)
    assert fetch(server) == content
    assert server.sent_bytes == len(content)


@pytest.mark.parametrize(("status", "requests"), [(503, retries.TRIES), (404, 1), (403, 1)])
def test_a_lasting_failure_is_named_and_the_next_run_recovers(server, content, status, requests):
    server.faults = [status] * requests
    with pytest.raises(OSError, match=f"could not download .*{status}"):
        fetch(server)
    assert server.faults == []
    assert fetch(server) == content


def test_retry_after_is_heeded_within_a_limit(server, content, waits):
    server.faults, server.retry_after = [429], "3600"
    with pytest.raises(OSError, match="asks for a wait of 3,600 s"):
        fetch(server)
    server.faults, server.retry_after = [429], "17"
    assert fetch(server) == content
    assert waits == [17]


@pytest.mark.parametrize("tags_parts", [True, False])
def test_broken_connections_resume(server, content, tags_parts):
    server.faults, server.tags_parts = ["cut"] * (2 * retries.TRIES), tags_parts
    assert fetch(server) == content
    assert server.sent_bytes == len(content)


def test_the_next_run_resumes_too(server, content):
    server.faults = ["cut", *[503] * retries.TRIES]
    with pytest.raises(OSError, match="503"):
        fetch(server)
    assert fetch(server) == content
    assert server.sent_bytes == len(content)


@pytest.mark.parametrize("ranges", ["checked", "unchecked", "ignored"])
def test_a_file_that_changes_is_never_pieced_together(server, content, ranges):
    changed = content[:2000] + bytes([content[2000] ^ 1]) + content[2001:-1] + b"\1"
    server.faults, server.ranges = ["cut"], ranges
    server.half_way = lambda path: server.files.update({path: changed})
    assert fetch(server) == changed
    assert server.sent_bytes <= 2 * len(content)


def test_a_server_that_cannot_resume_costs_one_more_copy_at_most(server, content):
    server.faults, server.ranges = ["cut"] * 9, "ignored"
    with pytest.raises(OSError, match="in vain: the server"):
        fetch(server)
    assert server.sent_bytes <= 2 * len(content)
    server.faults = []
    assert fetch(server) == content


@pytest.mark.parametrize("name", ["options.json", "weights.hdf5", "model.zip", "get"])
@pytest.mark.parametrize("body", [b'{"error": "quota exceeded"}', b"Too many users", b"<html>"])
def test_a_body_that_is_not_the_file_is_never_kept(server, cache, name, body):
    server.files[f"/{name}"] = body
    with pytest.raises(OSError, match="what arrived is unusable"):
        downloads.fetch(f"{server.url}/{name}")
    assert [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_a_cache_that_was_poisoned_recovers(server, content):
    downloads.fetch(server.url + PATH)[0].write_text('{"error": "quota exceeded"}')
    assert fetch(server) == content


def test_an_archive_that_is_damaged_inside_is_fetched_again(server, folder, model):
    whole = tarred(contents(folder))
    server.files["/a.tar.gz"] = whole[:-100] + bytes(100)
    with pytest.raises(ValueError, match="next run downloads it again"):
        load_model(f"{server.url}/a.tar.gz")
    server.files["/a.tar.gz"] = whole
    assert_same_model(load_model(f"{server.url}/a.tar.gz"), model)

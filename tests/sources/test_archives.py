import gzip
import struct
import tarfile
import tempfile
from functools import partial

import pytest

from elmo_fast import ModelError
from elmo_fast.checkpoints import load_model
from elmo_fast.sources import archives
from tests.checkpoints.editing import assert_same_model, contents, edited_json, tarred, zipped

PACKERS = {
    "zip": zipped,
    "tar": partial(tarred, compression=""),
    **{f"tar.{kind}": partial(tarred, compression=kind) for kind in ("gz", "bz2", "xz")},
}
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
zip_and_tar = pytest.mark.parametrize("pack", [zipped, tarred])


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads an archive's bytes, and checks that this leaves no file anywhere near."""
    scratch = tmp_path / "above" / "scratch"
    scratch.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def load(content):
        (tmp_path / "packed").write_bytes(content)
        before = set(tmp_path.rglob("*"))
        try:
            return load_model(tmp_path / "packed")
        finally:
            assert set(tmp_path.rglob("*")) == before

    return load


@pytest.fixture
def low_floor(monkeypatch):
    monkeypatch.setattr(archives, "_FLOOR_BYTES", 1 << 20)


def test_nlpl_zip(load, folder, model):
    files = contents(folder) | {"vocab.txt": b"<S>\n</S>\n", "meta.json": b"{}", "README": b""}
    files["model.hdf5"] = files.pop("weights.hdf5")
    assert_same_model(load(zipped(files)), model)


@each_packer
def test_files_one_folder_down(load, folder, model, pack):
    assert_same_model(load(pack(contents(folder, "uniref50_v2/"))), model)


def test_zips_from_macos_and_windows(load, folder, model):
    attributes = {"m/": b"", "__MACOSX/m/._weights.hdf5": b"\0\5", "m/.DS_Store": b""}
    assert_same_model(load(zipped(attributes | contents(folder, "m/"))), model)
    assert_same_model(load(zipped({"m\\": b""} | contents(folder, "m\\"))), model)


def test_tar_of_the_current_folder(load, folder, model, tmp_path):
    with tarfile.open(tmp_path / "model.tgz", "w:gz") as archive:
        archive.add(folder, ".")
    assert_same_model(load((tmp_path / "model.tgz").read_bytes()), model)


@zip_and_tar
def test_many_langs_archive(load, many_langs_folder, pack):
    packed = pack(contents(many_langs_folder, "zhs.model/"))
    assert_same_model(load(packed), load_model(many_langs_folder))


def test_error_about_a_member_names_the_archive(load, folder):
    with edited_json(folder / "options.json") as options:
        options["lstm"]["dim"] = 32
    with pytest.raises(ModelError, match=r"packed/m/weights\.hdf5 .* has shape"):
        load(zipped(contents(folder, "m/")))


@zip_and_tar
@pytest.mark.parametrize("name", ["../out", "m/../../out", "..\\out", "C:\\out", "{}/out"])
def test_member_that_points_outside(load, folder, tmp_path, pack, name):
    with pytest.raises(ModelError, match="points outside the archive"):
        load(pack(contents(folder) | {name.format(tmp_path): b"text"}))


def test_links_are_not_followed(load, folder, model, tmp_path):
    assert_same_model(
        load(tarred({"m": str(tmp_path), "m/out": b"text"} | contents(folder))), model
    )
    with pytest.raises(ModelError, match="no model is here"):
        load(tarred({path.name: str(path) for path in folder.iterdir()}))


@each_packer
def test_only_the_members_needed_are_read_and_only_once(load, folder, model, pack, monkeypatch):
    content = pack({"corpus.txt": bytes(3000), "notes/a.md": b"a"} | contents(folder))
    copied, passes, copy, stream = [], [], archives._Archive._copy, archives._streamed
    monkeypatch.setattr(
        archives._Archive,
        "_copy",
        lambda own, *member: copied.append(member[0]) or copy(own, *member),
    )
    monkeypatch.setattr(archives, "_streamed", lambda *given: passes.append(1) or stream(*given))
    assert_same_model(load(content), model)
    assert sorted(copied) == [("options.json",), ("weights.hdf5",)]
    assert len(passes) <= 1


@zip_and_tar
def test_a_kill_would_leave_nothing_in_the_temporary_folder(folder, tmp_path, pack, monkeypatch):
    (tmp_path / "packed").write_bytes(pack(contents(folder)))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    with archives.opened(tmp_path / "packed") as members:
        assert contents(members) == contents(folder)
        assert list((tmp_path / "temporary").iterdir()) == []


def test_a_zip_that_python_cannot_unpack(load, folder):
    deflate, deflate64 = b"\x14\0\0\0\x08\0", b"\x14\0\0\0\x09\0"  # version, flags, method
    with pytest.raises(ModelError, match=r"Python cannot unpack it .* give the folder"):
        load(zipped(contents(folder)).replace(deflate, deflate64))


@zip_and_tar
def test_bomb(load, low_floor, pack):
    with pytest.raises(ModelError, match=r"unpacks to over 1,048,576 bytes.*unpack it yourself"):
        load(pack({"model.safetensors": bytes(3 << 19)}))


def test_bomb_in_a_tar_header_or_after_its_end(load, low_floor):
    ending = gzip.compress(tarred({"a": b""}, "") + bytes(2 << 20))
    for content in (tarred({"a" * (2 << 20): b""}), ending):
        with pytest.raises(ModelError, match="unpacks to over"):
            load(content)


def test_zip_that_understates_its_size(load):
    true, stated = (struct.pack("<I", size) for size in (2 << 20, 100))
    with pytest.raises(ModelError, match="not a whole zip or tar"):
        load(zipped({"model.safetensors": bytes(2 << 20)}).replace(true, stated))


@zip_and_tar
def test_too_many_members(load, monkeypatch, pack):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 20)
    with pytest.raises(ModelError, match="over 20 files"):
        load(pack({str(index): b"" for index in range(21)}))


@zip_and_tar
def test_too_many_folders_deep(load, pack):
    with pytest.raises(ModelError, match="over 32 deep"):
        load(pack({"a/" * 2000 + "b": b""}))


def test_member_that_cannot_be_written(load, folder, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open(folder / "no" / "room", "wb"))  # noqa: SIM115
    with pytest.raises(OSError, match="packed: could not be unpacked into"):
        load(zipped(contents(folder)))


@each_packer
def test_truncated(load, folder, pack):
    content = pack(contents(folder))
    with pytest.raises(ModelError, match="packed: not a whole zip or tar"):
        load(content[: len(content) // 2])


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "tar.bz2", "tar.xz"])
@pytest.mark.parametrize("share", [0.02, 0.5])
def test_one_flipped_bit(load, folder, kind, share):
    content = bytearray(PACKERS[kind](contents(folder)))
    content[int(share * len(content))] ^= 1
    with pytest.raises(ModelError, match="packed: not a whole zip or tar"):
        load(content)

import io

from hypothesis import given
from hypothesis import strategies as st

from elmo_fast.corpus.staged_file import Snapshot, StagedFile

WRITES = st.tuples(st.integers(0, 3000), st.integers(1, 1200))
STEPS = st.lists(WRITES | st.sampled_from(["save", "save and die", "die"]), max_size=25)


@given(STEPS)
def test_it_is_a_file_that_goes_back_to_its_snapshot(tmp_path_factory, steps):
    path = tmp_path_factory.getbasetemp() / "staged"
    snapshot, saved, plain = Snapshot(0, {}), b"", io.BytesIO()
    file = StagedFile(path, snapshot)
    for number, step in enumerate(steps, 1):
        if isinstance(step, tuple):
            for each in (file, plain):
                each.seek(step[0])
                each.write(bytes([number]) * step[1])
        if "save" in step:
            snapshot, saved = file.snapshot(), plain.getvalue()
        if step == "save":
            file.settle(snapshot)
        if step in ("die", "save and die"):
            file.close()
            file, plain = StagedFile(path, snapshot), io.BytesIO(saved)
            assert path.read_bytes() == saved
        file.seek(0)
        assert file.read() == plain.getvalue()
    file.close()

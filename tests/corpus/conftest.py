import pytest

from elmo_fast import Encoder
from elmo_fast.cli import main
from elmo_fast.corpus.job.embedding import Embedding


@pytest.fixture(scope="session")
def encoder(tiny_folder):
    return Encoder(tiny_folder)


@pytest.fixture
def embed(tiny_folder, tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(words, status=0, model=tiny_folder):
        capsys.readouterr()
        try:
            result = main(["embed", *words.split(), *(["--model", str(model)] if model else [])])
        except SystemExit as refusal:
            result = refusal.code
        printed = capsys.readouterr()
        assert (result, printed.out) == (status, ""), printed.err
        return printed.err

    return run


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(Embedding, "batch_tokens", 40)

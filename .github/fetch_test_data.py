"""Downloads the outside test data that CONTRIBUTING.md lists: fetch_test_data.py FOLDER"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from urllib.request import urlopen

_GITHUB = "https://raw.githubusercontent.com"
_BILM_TF = f"{_GITHUB}/allenai/bilm-tf/master/tests/fixtures/model"
_EWT = f"{_GITHUB}/UniversalDependencies/UD_English-EWT/r2.16"
_NLPL_225 = f"{_GITHUB}/nastiknastik/sem-search-for-books/ba82ba980029ab34e1c15b1c11a8b6219b598523"
_ALLENNLP = "allennlp==1.0.0rc4"  # a wheel that still holds the test fixtures
_TENSORFLOW_FILES = (
    "options.json",
    "lm_weights.hdf5",
    "sentences.json",
    *(f"lm_embeddings_{row}.hdf5" for row in range(3)),
)


def files_by_path() -> dict[str, bytes]:
    files = allennlp_fixtures()
    files |= {f"bilm-tf-fixture/{name}": _get(f"{_BILM_TF}/{name}") for name in _TENSORFLOW_FILES}
    for name in "model.ckpt.index", "options.json":
        files[f"tf-checkpoint/{name}"] = _get(f"{_NLPL_225}/elmo/{name}")
    dev, train = (_get(f"{_EWT}/en_ewt-ud-{part}.conllu") for part in ("dev", "train"))
    return files | {"ewt/dev.conllu": dev, "ewt/dev.txt": lines(dev), "ewt/train.txt": lines(train)}


def allennlp_fixtures() -> dict[str, bytes]:
    names = *_TENSORFLOW_FILES, "elmo_token_embeddings.hdf5", "vocab_test.txt"
    members = {name: f"elmo/{name}" for name in names}
    members["tagger-model.tar.gz"] = "simple_tagger_with_elmo/serialization/model.tar.gz"
    with tempfile.TemporaryDirectory() as folder:
        download = "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder
        subprocess.run([sys.executable, "-m", "pip", *download, _ALLENNLP], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return {
                f"allennlp-fixture/{name}": wheel.read(f"allennlp/tests/fixtures/{member}")
                for name, member in members.items()
            }


def lines(treebank: bytes) -> bytes:
    """A CoNLL-U file's words, with one sentence on each line."""
    sentences = []
    for block in treebank.strip().split(b"\n\n"):
        rows = (line.split(b"\t") for line in block.splitlines())
        sentences.append(b" ".join(row[1] for row in rows if row[0].isdigit()) + b"\n")
    return b"".join(sentences)


def _get(url: str) -> bytes:
    with urlopen(url, timeout=60) as answer:
        return answer.read()


if __name__ == "__main__":
    for name, content in files_by_path().items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

"""ELMoForManyLangs's folder: two state dicts, two dictionaries and a `config.json`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from elmo_fast.checkpoints.bilm_tf_options import config_from_options, options_from_config
from elmo_fast.checkpoints.reading import (
    Stored,
    config_from_shapes,
    read_json,
    read_state_dict,
    reading,
    released_or_refuse,
)
from elmo_fast.checkpoints.word_lists import read_lines
from elmo_fast.errors import ModelError
from elmo_fast.model import Model
from elmo_fast.model.config import Config
from elmo_fast.model.dictionary_vocabulary import (
    REQUIRED_CHARACTERS,
    REQUIRED_WORDS,
    DictionaryVocabulary,
    check_dictionary,
)
from elmo_fast.model.weights import (
    CHAR_TABLE,
    WORD_TABLE,
    convolution_names,
    lstm_names,
    weight_shapes,
)
from elmo_fast.sources.formats import MANY_LANGS

TOKEN_FILE, LSTM_FILE = WEIGHT_FILES = MANY_LANGS.names

_RELEASED_CHAR_DIM = 50  # otherwise the released models have the shape of the original

# For the start of each tensor's name here: the file that holds it, and the start of its name there
_PREFIXES = {
    CHAR_TABLE: (TOKEN_FILE, "char_emb_layer.embedding.weight"),
    WORD_TABLE: (TOKEN_FILE, "word_emb_layer.embedding.weight"),
    "_token_embedder.char_conv_": (TOKEN_FILE, "convolutions."),
    "_token_embedder._": (TOKEN_FILE, ""),
    "_elmo_lstm.": (LSTM_FILE, ""),
}


def load(folder: Path) -> Model:
    states = {name: read_state_dict(_require(folder, name)) for name in WEIGHT_FILES}

    def find(name: str) -> Stored:
        prefix = next(prefix for prefix in _PREFIXES if name.startswith(prefix))
        file, stored_prefix = _PREFIXES[prefix]
        return Stored(folder / file, states[file], stored_prefix + name.removeprefix(prefix))

    for needed in map(find, (CHAR_TABLE, convolution_names(0).weight, lstm_names(0, 0).projection)):
        if needed.name not in needed.state:
            raise ModelError(
                f"{needed.source}: there is no tensor {needed.name}. Only models with "
                "the 'cnn' token embedder over characters and the 'elmo' encoder are supported"
            )
    config, table = config_from_shapes(folder, find), find(WORD_TABLE)
    word_count, word_dim = table.shape(axes=2) if table.name in table.state else (0, 0)
    files = [folder / name for name in (*WEIGHT_FILES, "char.dic", "word.dic", "config.json")]
    if architecture := _find_architecture(folder):
        config = _with_settings(architecture, config)
        files.append(architecture)
    else:  # the package ships the released models' architecture, so their downloads leave it out
        char_dim = Config.char_dim if config.char_dim == _RELEASED_CHAR_DIM else config.char_dim
        remedy = "Put the architecture file that `config_path` in config.json names in that folder"
        released_or_refuse(folder, replace(config, char_dim=char_dim), remedy)
    with reading(folder):
        config = replace(config, word_count=word_count, word_dim=word_dim)
        shapes = weight_shapes(config)

    weights = {name: find(name).tensor(shape) for name, shape in shapes.items()}
    present = {(folder / file, name) for file, state in states.items() for name in state}
    if unused := present - {(used.source, used.name) for used in map(find, shapes)}:
        path, name = min(unused)
        raise ModelError(f"{path}: holds {name}, for which the architecture has no place")

    characters = _read_dictionary(
        _require(folder, "char.dic"), config.char_count, REQUIRED_CHARACTERS
    )
    words = None
    if config.word_count:
        words = _read_dictionary(_require(folder, "word.dic"), config.word_count, REQUIRED_WORDS)
    vocabulary = DictionaryVocabulary(characters, words, config.token_width)
    return Model(config, weights, vocabulary, tuple(files), carried_state=True)


def _require(folder: Path, name: str) -> Path:
    if not (folder / name).exists():
        raise ModelError(f"{folder}: looks like an ELMoForManyLangs model, but has no {name}")
    return folder / name


def _with_settings(path: Path, config: Config) -> Config:
    """Add what the shapes cannot tell. The file has bilm-tf's keys, under other headings."""
    architecture, options = read_json(path), options_from_config(config)
    with reading(path):
        for key in ("projection_dim", "dim", "n_layers", "cell_clip", "proj_clip"):
            options["lstm"][key] = architecture["encoder"][key]
        for key in ("filters", "activation", "n_highway", "max_characters_per_token"):
            options["char_cnn"][key] = architecture["token_embedder"][key]
    return replace(config_from_options(path, options), char_count=config.char_count)


def _find_architecture(folder: Path) -> Path | None:
    """`config_path` is usually a path on the trainer's machine, so its last part is tried too."""
    run = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    with reading(folder / "config.json"):
        stated = run.get("config_path") or ""
        name = PureWindowsPath(stated).name
    for path in (folder / stated, folder / name, folder / "configs" / name):
        with suppress(OSError, ValueError):  # a folder that we may not enter, or no path at all
            if path.is_file():
                return path
    return None


def _read_dictionary(path: Path, rows: int, required: Sequence[str]) -> dict[str, int]:
    entries = []
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        token, _, row = line.rstrip().rpartition("\t")
        row = row.strip()
        if not (row.isdecimal() and len(row) < 19):
            raise ModelError(f"{path}: line {number} is not a token, a tab and an id: {line!r:.80}")
        entries.append((token, int(row)))
    if len(entries) != rows:
        raise ModelError(
            f"{path}: has {len(entries):,} entries, but its table in {TOKEN_FILE} has {rows:,} "
            "rows; is it from another model?"
        )
    # The package strips each line, and takes one that then has no token for an ideographic space.
    dictionary = {token.lstrip() or "\u3000": row for token, row in entries}
    if len(dictionary) < rows:  # several kinds of space, on which the package fails
        dictionary = {token or "\u3000": row for token, row in entries}
    check_dictionary(path, dictionary, rows, required)
    return dictionary

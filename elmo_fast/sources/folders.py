"""Which files in a folder are the model."""

import re
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePath

from elmo_fast.errors import ModelError
from elmo_fast.sources.formats import BILM_TF, FORMATS, SOFTMAX_FILE, TENSORFLOW, may_hold_a_model

# The first pattern that matches decides, so that vectors saved beside a model are passed over.
_WEIGHT_PATTERNS = (
    *(pattern for each in FORMATS for pattern in each.names),
    *(pattern for each in FORMATS for pattern in each.loose_names),
)
# A trainer's checkpoint counts only if there are no such weights at any depth.
_CHECKPOINT_PATTERNS = tuple(pattern for each in FORMATS for pattern in each.checkpoints)
_VOCABULARY_PATTERNS = ("*vocab*.txt", "*vocab*.txt.gz")
_BESIDE_A_CHECKPOINT = ("*.data-*-of-*", *_VOCABULARY_PATTERNS)
_TRAINERS_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state|training_state)[._]")
SHARD = re.compile(r"(.+-)(\d{5})(-of-(\d{5})\.\w+)")  # as Hugging Face names them
_OTHER_PATTERNS = ("*.json", "*.dic", "*options_file")
OPTIONS_PATTERN = "*options*.json"
MAX_SETTINGS_BYTES = 1 << 20
_MAX_DEPTH = 2


def is_model_file(path: PurePath) -> bool:
    """Whether a file of this name is worth unpacking or downloading."""
    return _is_like(path, *_WEIGHT_PATTERNS, *_OTHER_PATTERNS)


def is_weights(path: PurePath) -> bool:
    return _is_like(path, *_WEIGHT_PATTERNS) and path.name != SOFTMAX_FILE


def is_checkpoint_file(path: PurePath) -> bool:
    """Whether it is worth unpacking or downloading when no file there `is_weights`."""
    patterns = (*_CHECKPOINT_PATTERNS, *_BESIDE_A_CHECKPOINT)
    return _is_like(path, *patterns) and not _TRAINERS_STATE.match(path.name)


def is_hidden(name: str) -> bool:
    """This includes the copies of file attributes that macOS puts in archives."""
    return name.startswith((".", "__MACOSX"))


def find_weights(folder: Path) -> Path:
    """The weights of the one model in a folder or, if it has none, in the folders below it."""
    strays: list[Path] = []
    if len(found := _models_in(folder, strays)) > 1:
        raise ModelError(
            f"{folder}: holds more than one model ({_listed(folder, found)}); "
            "give the path of the weights that you want"
        )
    if found:
        return found[0]
    if strays:
        raise ModelError(f"{folder}: there is no options.json beside {_listed(folder, strays)}")
    raise ModelError(
        f"{folder}: no model is here. Expected options.json with HDF5 weights, model.safetensors, "
        "a checkpoint of torch or TensorFlow, or ELMoForManyLangs's encoder.pkl and "
        "token_embedder.pkl"
    )


def is_or_holds_a_model(path: Path) -> bool:
    found = _models_in(path, []) if _is_open_folder(path) else filter(Path.is_file, [path])
    return any(map(may_hold_a_model, found))


def refuse_to_hide_a_model(folder: Path, new_weights: Path) -> None:
    """A folder loads as one model, so of two in it, one would be passed over in silence."""
    held = _models_in(folder, []) if _is_open_folder(folder) else []
    if len(held) == 1 and held != [new_weights]:  # a folder with several loads as none of them
        raise ModelError(
            f"{folder} already holds the model {held[0]}, and a folder can stand for only one; "
            "choose another folder"
        )


def find_options(weights: Path) -> Path:
    """The options file beside bilm-tf weights."""
    found = options_beside(weights)
    stem = "options" if weights.stem == "model" else weights.stem.replace("weights", "options")
    twin = weights.with_name(stem + ".json")
    if twin in found:
        return twin
    if len(found) != 1:
        raise ModelError(
            f"{weights}: needs one options.json beside it, but there are {len(found)}. Name both "
            "files, with Encoder.from_files or with --options-file and --weight-file"
        )
    return found[0]


def _models_in(folder: Path, strays: list[Path]) -> list[Path]:
    """The weights at the first depth that has any. Those that lack their options go to `strays`."""
    for find in _weights_in, _checkpoints_in:
        level = [folder]
        for _ in range(_MAX_DEPTH + 1):
            found = [path for place in level for path in find(place)]
            strays += [path for path in found if _needs_options(path) and not options_beside(path)]
            if found := [path for path in found if path not in strays]:
                return found
            level = [path for place in level for path in _entries(place) if _is_open_folder(path)]
    return []


def _needs_options(weights: Path) -> bool:
    """A Hub module's `variables.index` comes without options, unlike bilm-tf's own files."""
    patterns = *BILM_TF.names, *BILM_TF.loose_names, *TENSORFLOW.checkpoints
    return _is_like(weights, *patterns) and weights.name != "variables.index"


def _is_like(path: PurePath, *patterns: str) -> bool:
    return any(fnmatch(path.name.lower(), pattern) for pattern in patterns)


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


def _is_open_folder(path: Path) -> bool:
    with suppress(OSError):
        return path.is_dir() and any(path.iterdir())
    return False


def _matching(paths: list[Path], *patterns: str) -> list[Path]:
    return [path for path in paths if _is_like(path, *patterns) and not path.is_dir()]


def _first_matching(paths: list[Path], patterns: tuple[str, ...]) -> list[Path]:
    """The first shard stands for the others."""
    paths = [p for p in paths if not (shard := SHARD.fullmatch(p.name)) or int(shard[2]) == 1]
    return next(filter(None, (_matching(paths, pattern) for pattern in patterns)), [])


def _weights_in(folder: Path) -> list[Path]:
    return _first_matching(list(filter(is_weights, _entries(folder))), _WEIGHT_PATTERNS)


def _checkpoints_in(folder: Path) -> list[Path]:
    """Of TensorFlow's checkpoints of one run, only the latest."""
    entries = list(filter(is_checkpoint_file, _entries(folder)))
    found = _first_matching(entries, _CHECKPOINT_PATTERNS)
    steps = [match for path in found if (match := re.fullmatch(r"(.+)-(\d+)\.index", path.name))]
    if len(steps) == len(found) and len({match[1] for match in steps}) == 1:
        return [folder / max(steps, key=lambda match: int(match[2]))[0]]
    return found


def options_beside(weights: Path) -> list[Path]:
    return _matching(_entries(weights.parent), OPTIONS_PATTERN, "options_file")


def vocabularies_beside(weights: Path) -> list[Path]:
    return _matching(_entries(weights.parent), *_VOCABULARY_PATTERNS)


def tensorflow_checkpoints_beside(weights: Path) -> list[Path]:
    return _matching(_checkpoints_in(weights.parent), *TENSORFLOW.checkpoints)


def _listed(folder: Path, paths: list[Path]) -> str:
    names = [str(path.relative_to(folder)) for path in paths]
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")

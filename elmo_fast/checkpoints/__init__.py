"""What a model's files hold, with one module for each format. Each reader returns a `Model`."""

import os
from dataclasses import replace
from pathlib import Path

from elmo_fast.checkpoints import (
    allennlp,
    bilm_tf,
    many_langs,
    native,
    softmax_file,
    tensor_files,
    tensorflow,
    word_lists,
)
from elmo_fast.errors import ModelError
from elmo_fast.files import are_same
from elmo_fast.model import Model
from elmo_fast.sources import DEMO_FOLDER, NAMES, downloads, folders, local_path, weights_file
from elmo_fast.sources.cache import cache_folder
from elmo_fast.sources.formats import BILM_TF, MANY_LANGS, SAFETENSORS, TENSORFLOW, TORCH, format_of
from elmo_fast.sources.names import ENGLISH, released_name, released_urls


def load_model(
    source: str | os.PathLike[str],
    options: str | os.PathLike[str] | None = None,
    *,
    with_softmax: bool = False,
) -> Model:
    """The model of a name, a folder, a weights file, an archive, a URL or `hf://owner/repo`.

    Only a string can be a name. With `options`, this is `load_files`.
    `with_softmax` also reads the model's softmax, if it has one.
    """
    if options is not None:
        return load_files(options, source, with_softmax=with_softmax)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"the model is {source!r}; expected a name, a path or a URL")
    if source in NAMES:
        _refuse_to_hide_a_local_model(str(source))
    if source == "demo":
        return _load(DEMO_FOLDER, None, with_softmax)
    if isinstance(source, str) and (name := released_name(source)):
        return load_files(*released_urls(name))
    path = _weights_path(source)
    if source == "" or not path.exists():
        raise FileNotFoundError(
            f"the model {os.fspath(source)!r} is not a file, a folder, a URL or one of the names "
            f"{', '.join(NAMES)}"
        )
    return _load(path, None, with_softmax)


def load_files(
    options: str | os.PathLike[str], weights: str | os.PathLike[str], *, with_softmax: bool = False
) -> Model:
    """The model in bilm-tf's options, and its weights or AllenNLP's. Either may be a URL."""
    if weights in NAMES and not os.path.exists(weights):
        raise ModelError(f"{weights}: has its own settings; give it as the model, with no options")
    is_english = downloads.is_url(weights) and released_name(str(weights)) in ENGLISH
    if downloads.is_url(options) and downloads.is_url(weights):
        options, weights = downloads.fetch(str(options), str(weights))  # one error names both
    options_path = local_path(options)
    model = _load(_weights_path(weights), options_path, with_softmax)
    return replace(model, tokenizer="words") if is_english else model


def _refuse_to_hide_a_local_model(name: str) -> None:
    local, own = Path(name), DEMO_FOLDER if name == "demo" else cache_folder() / name
    if not are_same(local, own) and folders.is_or_holds_a_model(local):
        raise ModelError(
            f"{name!r} is the name of a model that elmo_fast knows, and also of the model in "
            f"{local.resolve()}. Write ./{name} for that one, or else rename it"
        )


def _weights_path(source: str | os.PathLike[str]) -> Path:
    """TensorFlow names a checkpoint by what its files' names begin with."""
    path = local_path(source)
    index = Path(f"{path}.index")
    return index if not path.exists() and index.is_file() else path


def _load(path: Path, options: Path | None, with_softmax: bool) -> Model:
    try:
        with weights_file(path) as weights:
            model = _load_weights(weights, options, with_softmax)
            if model.tokenizer is None:
                model = word_lists.with_likely_tokenizer(model, weights)
            if with_softmax and model.softmax is None:
                model = _with_softmax_from_beside(weights, options, model)
    except ModelError as error:
        if not (path.is_relative_to(cache_folder()) and path.exists()):
            raise
        raise ModelError(f"{error}\nTo download it again, delete {path}") from error
    # An archive's members are gone by now, and the archive stands for them.
    return replace(model, files=tuple(filter(Path.is_file, dict.fromkeys((path, *model.files)))))


def _load_weights(path: Path, options: Path | None, with_softmax: bool) -> Model:
    kind = format_of(path)
    is_ours = kind is SAFETENSORS and tensor_files.is_ours(path)
    if is_ours or kind is MANY_LANGS:
        if options is not None:
            raise ModelError(f"{path}: has its own settings; give it as the model, with no options")
        return native.load(path, with_softmax) if is_ours else many_langs.load(path.parent)
    if kind in (TORCH, SAFETENSORS):
        return allennlp.load(path, options)
    if kind is TENSORFLOW:
        return tensorflow.load(path, options, with_softmax)
    if options is None and kind is not BILM_TF:
        raise ModelError(
            f"{path}: not a model. Give the model's folder, its archive or its weights file"
        )
    return bilm_tf.load(options or folders.find_options(path), path)


def _with_softmax_from_beside(weights: Path, options: Path | None, model: Model) -> Model:
    """The softmax is in our own file, or in the checkpoint that HDF5 weights were taken from."""
    model = softmax_file.add_from_beside(weights, model)
    if model.softmax is None and format_of(weights) is BILM_TF:
        for index in folders.tensorflow_checkpoints_beside(weights):
            trained = tensorflow.load(index, options or folders.find_options(weights), True)
            if softmax_file.fingerprint(trained) == softmax_file.fingerprint(model):
                return replace(model, softmax=trained.softmax, files=model.files + trained.files)
    return model

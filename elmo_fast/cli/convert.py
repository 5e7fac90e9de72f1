"""`elmo-fast convert`: any model that we read, to safetensors, bilm-tf's files or ONNX."""

import argparse
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from elmo_fast.files import refuse_to_overwrite, replacing
from elmo_fast.sources import SOURCES
from elmo_fast.sources.folders import refuse_to_hide_a_model
from elmo_fast.sources.formats import (
    BILM_TF,
    FORMATS,
    ONNX,
    SAFETENSORS,
    SOFTMAX_FILE,
    Format,
    format_by_suffix,
)
from elmo_fast.text.tokenizers import TOKENIZERS, TOKENIZERS_WITH_LANGUAGE, make_tokenizer

if TYPE_CHECKING:
    from elmo_fast.model import Model

_WRITTEN = {each.name: each for each in FORMATS if each.written_as}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=SOURCES)
    add("output", type=Path, help="a folder, or a .safetensors or .onnx file")
    add(
        "--format",
        choices=_WRITTEN,
        help="safetensors is one file that holds any model; bilm-tf is options.json and "
        "weights.hdf5, which AllenNLP reads too; onnx goes from character ids to layers "
        "(default: onnx for an .onnx file, or else safetensors)",
    )
    add(
        "--tokenizer",
        choices=TOKENIZERS,
        help="store this as the way that the model's text is split (default: the model's own)",
    )
    add("--language", metavar="CODE", help="store this for moses or spacy")
    add("--no-softmax", action="store_true", help="leave out the model's softmax")
    add("--options-file", metavar="FILE", help="the model's options, if they are not beside it")
    add("--overwrite", action="store_true", help="replace existing files")


def run(arguments: argparse.Namespace) -> None:
    from elmo_fast.checkpoints import load_model  # late, for a quick --help

    output = arguments.output
    by_name = ONNX if output.suffix in ONNX.suffixes and not output.is_dir() else SAFETENSORS
    file_format = _WRITTEN.get(arguments.format, by_name)
    if file_format is ONNX and (arguments.tokenizer or arguments.language):
        raise ValueError("an ONNX file reads character ids; leave out --tokenizer and --language")
    targets = _targets(output, file_format)
    softmax = [output / SOFTMAX_FILE] if file_format is BILM_TF else []
    for target in *targets, *softmax:
        if target.exists() and not arguments.overwrite:
            raise FileExistsError(f"{target} exists; add --overwrite to replace it")
    if targets != [output] and file_format is not ONNX:
        refuse_to_hide_a_model(output, targets[-1])

    with_softmax = not (arguments.no_softmax or file_format is ONNX)
    model = load_model(arguments.model, arguments.options_file, with_softmax=with_softmax)
    model = _with_tokenizer(model, arguments.tokenizer, arguments.language)
    refuse_to_overwrite(model.files, [*targets, *softmax])
    _check(model, file_format)
    targets += softmax if model.softmax else []
    try:
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            _save(model, file_format, [stack.enter_context(replacing(each)) for each in targets])
        for stale in set(softmax).difference(targets):  # of the model that was just replaced
            stale.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(f"{output}: could not be written ({error})") from error
    print(*targets, sep="\n")


def _with_tokenizer(model: "Model", tokenizer: str | None, language: str | None) -> "Model":
    tokenizer = tokenizer or model.tokenizer
    if tokenizer not in TOKENIZERS_WITH_LANGUAGE:
        if language is not None:
            names = " or ".join(TOKENIZERS_WITH_LANGUAGE)
            raise ValueError(f"--language goes with --tokenizer {names}")
        return replace(model, tokenizer=tokenizer, language=None)
    if language is not None:
        make_tokenizer(tokenizer, language)  # so that an unknown language is refused, not stored
    return replace(model, tokenizer=tokenizer, language=language or model.language)


def _check(model: "Model", file_format: Format) -> None:
    from elmo_fast.checkpoints import bilm_tf

    if file_format is ONNX:
        from elmo_fast.compat import onnx_file

        onnx_file.check_can_hold(model)
    elif file_format is BILM_TF:
        bilm_tf.check_can_hold(model)
        for reader, reason in bilm_tf.unable_readers(model):
            warnings.warn(f"{reader} cannot run these files, as {reason}", stacklevel=1)


def _save(model: "Model", file_format: Format, paths: list[Path]) -> None:
    from elmo_fast.checkpoints import bilm_tf, native, softmax_file

    if file_format is ONNX:
        from elmo_fast.compat import onnx_file

        onnx_file.save(model, *paths)
    elif file_format is BILM_TF:
        bilm_tf.save(model, *paths[:2])
        for path in paths[2:]:
            softmax_file.save(model, path)
    else:
        native.save(model, *paths)


def _targets(output: Path, file_format: Format) -> list[Path]:
    """The files to write: the output itself, or the format's usual names in that folder."""
    is_one_file = len(file_format.written_as) == 1
    if not output.is_dir():
        if is_one_file and output.suffix in file_format.suffixes:
            return [output]
        if output.exists() or format_by_suffix(output):  # a name like `a.hdf5` promises a file
            file = f", or a {file_format.suffixes[0]} file" if is_one_file else ""
            raise ValueError(f"{output}: expected a folder{file}")
    return [output / name for name in file_format.written_as]

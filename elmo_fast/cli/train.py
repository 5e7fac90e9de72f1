"""`elmo-fast train CORPUS OUTPUT`"""

import argparse
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmo_fast.cli.inputs import add_input_arguments, corpus_from
from elmo_fast.cli.model_options import add_settings
from elmo_fast.cli.reading_options import READING_OPTIONS, reading_from
from elmo_fast.files import STANDARD_INPUT, Source, check_input, refuse_to_overwrite
from elmo_fast.model.config import Config
from elmo_fast.text.tokenizers import TOKENIZERS_WITH_LANGUAGE
from elmo_fast.training import settings as usual
from elmo_fast.training.settings import SIZES, Settings, TrainingError

if TYPE_CHECKING:
    from elmo_fast.corpus.splitter import Splitter
    from elmo_fast.model import Model


def _number(kind: type, least: float, below: float, wanted: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value < below:
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return value

    return parse


def _whole(least: int, most: int) -> Callable[[str], float]:
    return _number(int, least, most + 1, f"a whole number from {least} to {most:,}")


_COUNT = _whole(1, 2**31 - 1)
_EXTENT = _whole(1, 2**14)
_SETTINGS = {
    "batch_size": (_EXTENT, "the rows that each process reads side by side"),
    "unroll": (_EXTENT, "the tokens that each row reads in a step"),
    "learning_rate": (_number(float, 1e-30, 1e30, "a positive number"), "the highest rate"),
    "dropout": (
        _number(float, 0, 1, "from 0 to below 1"),
        "the share of values dropped",
    ),
    "vocabulary_size": (_COUNT, "how many of the commonest tokens a new softmax predicts"),
    "seed": (_whole(0, 2**32 - 1), "the seed of the first weights, the order and the dropout"),
}


# What a checkpoint keeps of the command, beside the shape and the `Settings`.
_READING = (*READING_OPTIONS, "tokenizer", "language", "split_sentences")
_KEPT = ("corpus", "held_out", "steps", "checkpoint_every", "compute_type", *_READING)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", nargs="+", metavar="CORPUS", help="files or folders; not needed to resume")
    # CORPUS could be optional instead, but argparse would then allow no flag between the two.
    add("output", type=Path, metavar="OUTPUT", help="a folder, or a run to resume").required = False
    add("--held-out", metavar="FILE", help="the text to score (default: a part of the corpus)")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--size", choices=SIZES, help="a new model's shape (default: demo)")
    start("--options", type=Path, metavar="FILE", help="or its shape in a bilm-tf options.json")
    start("--from", dest="model", metavar="MODEL", help="or a model to continue")
    add("--options-file", metavar="FILE", help="that model's options, if they are not beside it")
    add("--new-softmax", action="store_true", help="predict the corpus's words, not that model's")
    add("--freeze", action="store_true", help="train the softmax alone; the vectors stay the same")
    passes = f"{usual.DEFAULT_PASSES} passes, or {usual.CONTINUED_PASSES} with --from"
    add("--steps", type=_COUNT, metavar="N", help=f"the steps in all (default: {passes})")
    add(
        "--softmax-steps",
        type=_whole(0, 2**31 - 1),
        metavar="N",
        help="the extra steps that first fit the softmax alone (default: for a new softmax, one "
        f"pass but at most {usual.MOST_SOFTMAX_STEPS:,})",
    )
    add(
        "--checkpoint-every",
        type=_COUNT,
        metavar="N",
        help="the steps from one held-out score and save to the next "
        f"(default: {usual.DEFAULT_CHECKPOINT_EVERY})",
    )
    rates = f"; {usual.FINE_TUNING_RATE} with --from, {usual.SOFTMAX_RATE} with --freeze"
    for name, (kind, summary) in _SETTINGS.items():
        default = f"{getattr(Settings, name)}{rates * (name == 'learning_rate')}"
        flag = "--" + name.replace("_", "-")
        add(flag, type=kind, metavar="N", help=f"{summary} (default: {default})")
    add_settings(parser, ("device",))
    add(
        "--compute-type",
        choices=("float32", "bfloat16"),
        help="the type of the products; the weights stay float32 (default: float32)",
    )
    add_input_arguments(parser, ids=False)
    parser.epilog = (
        "Without --tokenizer, the corpus is split by the tokenizer of the model in --from, or else "
        "at spaces. The trained model remembers its tokenizer."
    )


def run(arguments: argparse.Namespace) -> None:
    from elmo_fast.training import folder, processes  # late, for a quick --help
    from elmo_fast.training.run import train

    arguments.output = arguments.output or Path(arguments.corpus.pop())
    saved = folder.read_command(arguments.output)
    for name in _KEPT:
        if name in saved and not getattr(arguments, name):
            setattr(arguments, name, saved[name])
    if not arguments.corpus:
        raise TrainingError(f"{arguments.output} names no corpus to resume on; give CORPUS OUTPUT")
    held_out = [arguments.held_out] if arguments.held_out else []
    for source in *arguments.corpus, *held_out:
        check_input(source)
        if os.path.isdir(source) and arguments.output.resolve().is_relative_to(
            Path(source).resolve()
        ):
            raise TrainingError(f"{arguments.output} is inside the corpus; choose another folder")
        corpus_from(arguments, source)  # refuses options that do not go together
    model, model_files = _model(arguments, saved)
    outputs = [arguments.output / name for name in folder.FILES]
    refuse_to_overwrite([*arguments.corpus, *held_out, *model_files], outputs)

    command = {name: getattr(arguments, name) for name in _KEPT}
    command["corpus"] = list(map(_lasting_name, arguments.corpus))
    command["held_out"] = arguments.held_out and _lasting_name(arguments.held_out)
    command["new_softmax"] = _has_new_softmax(arguments, model, saved)
    for name in "tokenizer", "language":  # a resumed run splits as it began, even without --from
        command[f"model_{name}"] = saved.get(f"model_{name}", getattr(model, name, None))
    command["tables_have_headers"] = saved.get("tables_have_headers", False)
    splitters = {s: _splitter(arguments, s, command) for s in (*arguments.corpus, *held_out)}
    tokenizer, language = _tokenizer_to_store(arguments, command)

    def sentences(sources: list[str]) -> Iterator[list[str]]:
        return chain.from_iterable(splitters[source].sentences() for source in sources)

    with (
        processes.join(arguments.device or "auto") as group,
        folder.claimed(arguments.output, group),
    ):
        train(
            sentences(arguments.corpus),
            arguments.output,
            model,
            _settings(arguments, saved),
            group,
            steps=arguments.steps,
            checkpoint_every=arguments.checkpoint_every or usual.DEFAULT_CHECKPOINT_EVERY,
            compute_type=arguments.compute_type or "float32",
            held_out=sentences(held_out) if held_out else None,
            tokenizer=tokenizer,
            language=language,
            command=command,
        )


def _lasting_name(source: str) -> str:
    """A name for the file that still holds when the run is resumed from another folder."""
    return source if source == STANDARD_INPUT else os.path.abspath(source)


def _splitter(arguments: argparse.Namespace, source: str, command: Mapping[str, Any]) -> "Splitter":
    """The corpus is split as `encode` will later split the trained model's input."""
    from elmo_fast.corpus.splitter import Splitter
    from elmo_fast.model import Model
    from elmo_fast.model.vocabulary import ByteVocabulary

    if command["tables_have_headers"] and reading_from(arguments, source).has_rows:
        arguments = argparse.Namespace(**vars(arguments) | {"header": True})
    tokenizer, language = command["model_tokenizer"], command["model_language"]
    no_weights = Model(Config(), {}, ByteVocabulary(), tokenizer=tokenizer, language=language)
    return Splitter.of(*corpus_from(arguments, source), no_weights, pooled=True)


def _tokenizer_to_store(
    arguments: argparse.Namespace, command: Mapping[str, Any]
) -> tuple[str | None, str | None]:
    """Its name and its language. A treebank's own tokens say nothing of how to split raw text."""
    formats = {reading_from(arguments, source).format for source in arguments.corpus}
    name = arguments.tokenizer or ("protein" if "fasta" in formats else command["model_tokenizer"])
    if name is None and arguments.split_sentences:
        name = "spacy"
    language = arguments.language or command["model_language"]
    return name, language if name in TOKENIZERS_WITH_LANGUAGE else None


def _settings(arguments: argparse.Namespace, saved: Mapping[str, Any]) -> Settings:
    """The flags' first, then the checkpoint's, then the defaults."""
    flags = vars(arguments) | {"freeze": arguments.freeze or None}
    rate = usual.SOFTMAX_RATE if arguments.freeze else usual.FINE_TUNING_RATE
    values: dict[str, Any] = {} if arguments.model is None else {"learning_rate": rate}
    for source in saved, flags:
        values |= {
            f.name: source[f.name] for f in fields(Settings) if source.get(f.name) is not None
        }
    return Settings(**values)


def _model(
    arguments: argparse.Namespace, saved: Mapping[str, Any]
) -> "tuple[Config | Model, list[Source]]":
    """The model to continue, or else the shape to train; and the files that it came from."""
    from elmo_fast.checkpoints import bilm_tf_options, load_model
    from elmo_fast.checkpoints.reading import read_json
    from elmo_fast.model.vocabulary import ByteVocabulary

    if arguments.model is not None:
        with_softmax = not arguments.new_softmax
        model = load_model(arguments.model, arguments.options_file, with_softmax=with_softmax)
        if not isinstance(model.vocabulary, ByteVocabulary):
            raise TrainingError(
                f"{arguments.model} looks characters and words up in its own dictionaries, as "
                "ELMoForManyLangs's models do. Only models that read bytes can be trained"
            )
        return model, list(model.files)

    # A run that began with --from may be resumed without it, but with the flags that went with it.
    flags = () if saved.get("from") else ("new_softmax", "freeze", "softmax_steps")
    for name in "options_file", *flags:
        if getattr(arguments, name) is not None and getattr(arguments, name) is not False:
            raise TrainingError(f"--{name.replace('_', '-')} goes with --from MODEL")
    if arguments.options:
        options = read_json(arguments.options)
        config = bilm_tf_options.config_from_options(arguments.options, options)
        # A run may resume from the file that it wrote, as long as nobody has added to that.
        options.pop(bilm_tf_options.METADATA_KEY, None)
        is_own = options == bilm_tf_options.options_from_config(config)
        return config, [] if is_own else [arguments.options]
    if saved and not arguments.size:
        return Config(**{field.name: saved[field.name] for field in fields(Config)}), []
    return SIZES[arguments.size or "demo"], []


def _has_new_softmax(
    arguments: argparse.Namespace, model: "Config | Model", saved: Mapping[str, Any]
) -> bool:
    """Whether the run predicts the corpus's own words. If not, it refuses flags about those."""
    is_new = saved.get("new_softmax", isinstance(model, Config) or model.softmax is None)
    if arguments.new_softmax and not is_new:
        raise TrainingError(
            f"{arguments.output} holds a run that kept its model's softmax, and --new-softmax "
            "cannot change that. Leave it out, or choose another folder"
        )
    if arguments.vocabulary_size is not None and not is_new:
        raise TrainingError(
            "--vocabulary-size is for a new softmax, but this run keeps the model's. "
            "Leave it out, or begin a run with --new-softmax"
        )
    return bool(is_new)

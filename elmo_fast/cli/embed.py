"""`elmo-fast embed INPUT OUTPUT`"""

import sys
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from elmo_fast.cli.embed_options import add_arguments
from elmo_fast.cli.inputs import corpus_from
from elmo_fast.cli.model_options import public_name
from elmo_fast.cli.progress import ProgressDisplay, counted, how_it_was_read
from elmo_fast.corpus.corpus import Corpus
from elmo_fast.corpus.job.job import Job, Summary
from elmo_fast.corpus.readers.formats import Reading
from elmo_fast.corpus.writers import Output, vector_format
from elmo_fast.files import are_same, can_read_twice
from elmo_fast.settings import Settings
from elmo_fast.text.targets import Targets

__all__ = ["add_arguments", "run"]

_NEEDS = {"ignore_case": "words", "lemmas": "words"}
_CLASHES = (
    ("model", "weight_file"),
    ("device", "cuda_device"),
    ("warm_up", "warm_up_file"),
    ("use_sentence_keys", "id_column"),
    ("words", "pooling"),
    ("words", "span_column"),
    ("words", "store_tokens"),
)


def run(arguments: Namespace) -> None:
    _check_options(arguments)
    if arguments.span_column is not None:
        arguments.pooling = arguments.pooling or "mean"
    output = _output(arguments)
    corpus, settings = _corpus(arguments, output)
    if (number := arguments.cuda_device) is not None:
        settings = replace(settings, device="cpu" if number < 0 else f"cuda:{number}")
    settings.check()
    warm_up = _lines(arguments, "warm_up_file", arguments.encoding)
    if warm_up is not None and not warm_up:
        raise ValueError(f"{arguments.warm_up_file} has no text to warm up with")
    load = partial(_load, arguments, corpus, settings, warm_up)
    others = arguments.warm_up_file, arguments.words, arguments.options_file, arguments.weight_file
    with closing(ProgressDisplay(arguments.quiet, arguments.file_friendly_logging)) as display:
        job = Job(
            corpus,
            output,
            load,
            [*filter(None, others)],
            arguments.resume,
            arguments.overwrite,
            display.show,
            display.tell,
        )
        summary = job.run()
    if not arguments.quiet:
        lines = [f"{output.path}: {_describe(summary)}", *how_it_was_read(summary)]
        print(*lines, *_describe_uses(summary, corpus), sep="\n", file=sys.stderr)


def _check_options(arguments: Namespace) -> None:
    def flag(name: str) -> str | None:
        value = getattr(arguments, name)
        if name == "warm_up" and value is False:
            return "--no-warm-up"
        return None if value is None or value is False else f"--{name.replace('_', '-')}"

    for name, other in _NEEDS.items():
        if flag(name) and not flag(other):
            raise ValueError(f"{flag(name)} goes with --{other}")
    for name, other in _CLASHES:
        if flag(name) and flag(other):
            raise ValueError(f"give {flag(name)} or {flag(other)}, not both")
    if flag("options_file") and not (arguments.model or arguments.weight_file):
        raise ValueError("--options-file needs --weight-file")


def _output(arguments: Namespace) -> Output:
    kind = vector_format(arguments.output)
    if kind == "npy" and arguments.pooling is None:
        raise ValueError("a .npy file holds one vector for each record: add --pooling, or use .h5")
    if kind == "npy" and arguments.store_tokens:
        raise ValueError("a .npy file has no room for --store-tokens: use .parquet or .h5")
    if kind != "hdf5" and arguments.forget_sentences and arguments.use_sentence_keys:
        raise ValueError("--use-sentence-keys stores the text that --forget-sentences leaves out")
    if kind != "parquet" and (arguments.words is not None or arguments.keep_columns):
        flag = "--keep-columns" if arguments.keep_columns else "--words"
        raise ValueError(f"{flag} gives a table of several columns, so name the output .parquet")
    return Output(arguments.output, kind, arguments.output_dtype, arguments.forget_sentences)


def _corpus(arguments: Namespace, output: Output) -> tuple[Corpus, Settings]:
    targets = None
    if (words := _lines(arguments, "words", None)) is not None:
        try:
            targets = Targets(map(str.strip, words), arguments.ignore_case)
        except ValueError as error:
            raise ValueError(f"{arguments.words}: {error}") from None
    # A table with a vector for each token would be of little use without the tokens.
    has_token_rows = output.format == "parquet" and arguments.pooling is None and targets is None
    return corpus_from(
        arguments,
        arguments.input,
        shard=arguments.shard,
        use_sentence_keys=arguments.use_sentence_keys,
        store_tokens=arguments.store_tokens or (has_token_rows and not output.forget_sentences),
        keep_columns=arguments.keep_columns,
        span_column=arguments.span_column,
        words=targets,
        lemmas=arguments.lemmas,
    )


def _lines(arguments: Namespace, option: str, encoding: str | None) -> list[str] | None:
    """The lines that are not blank, of the small text file that an option names."""
    if (source := getattr(arguments, option)) is None:
        return None
    if are_same(arguments.input, source) and not can_read_twice(source):
        flag = option.replace("_", "-")
        raise ValueError(f"the input and --{flag} are one stream; save one to a file")
    blocks = Reading(encoding=encoding).blocks(source)
    return [line for block in blocks for line in map(str, block.contents) if line.strip()]


def _load(
    arguments: Namespace, corpus: Corpus, settings: Settings, warm_up: list[str] | None, tuning: Any
) -> Any:
    from elmo_fast.checkpoints import load_model  # these come late, so that --help needs no torch
    from elmo_fast.corpus.job.embedding import Embedding
    from elmo_fast.corpus.splitter import Splitter

    given = (arguments.model, arguments.weight_file, "original")
    source = next(source for source in given if source is not None)
    model = load_model(source, arguments.options_file)
    if warm_up is not None:
        splitter = Splitter.of(corpus, settings, model)
        sentences = [tokens for line in warm_up for tokens in splitter.sentences_of(line) if tokens]
        settings = replace(settings, warm_up=sentences)
    usual_layers = "top" if corpus.words else "average" if arguments.pooling else "all"
    if arguments.layers is None:
        arguments.layers = "all" if arguments.layer_weights else usual_layers
    return Embedding(
        model,
        public_name(source),
        settings,
        tuning,
        layers=arguments.layers,
        layer_weights=arguments.layer_weights,
        pooling=arguments.pooling,
        normalize=arguments.normalize,
        dtype=arguments.output_dtype,
        max_rows=arguments.batch_size,
    )


def _describe(summary: Summary) -> str:
    whole, earlier, seconds = summary.whole, summary.earlier, summary.seconds
    counts = (
        f"{counted(whole.records, 'record')}, {counted(whole.tokens, 'token')}, "
        f"{whole.cut_tokens:,} cut to the model's width"
    )
    if seconds is None:
        return f"{counts}; it was already finished"
    resumed = f"resumed after {counted(earlier.records, 'record')}; " if earlier.records else ""
    rate = (whole.tokens - earlier.tokens) / max(seconds, 1e-9)
    return f"{counts}; {resumed}{seconds:.2f} s, {rate:,.0f} tokens/s"


def _describe_uses(summary: Summary, corpus: Corpus) -> list[str]:
    if corpus.words is None:
        return []
    uses = summary.whole.uses
    missing = [word for word in corpus.words.words if word not in uses]
    lines = [f"found {counted(sum(uses.values()), 'use')} of {counted(len(uses), 'word')}"]
    return [*lines, f"never found: {' '.join(missing)}"] if missing else lines

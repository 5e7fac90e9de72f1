"""The options that say how a corpus is read and split, for every command that reads one."""

import argparse
from dataclasses import replace
from typing import Any

from elmo_fast.cli.model_options import add_settings, settings_from
from elmo_fast.cli.reading_options import add_reading_arguments, reading_from
from elmo_fast.corpus.corpus import Corpus
from elmo_fast.files import Source
from elmo_fast.settings import Settings
from elmo_fast.text.tokenizers import TOKENIZERS_WITH_LANGUAGE

# These formats say what a token is. The first is the one that is taken.
_OWN_TOKENIZERS = {
    "fasta": ("protein", "chars"),
    "conllu": ("whitespace",),
    "conll": ("whitespace",),
}


def add_input_arguments(parser: argparse.ArgumentParser, *, ids: bool = True) -> None:
    """Without `ids`, the options that name records are left out."""
    add_reading_arguments(parser, ids=ids)
    group = parser.add_argument_group("tokens")
    add_settings(group, ("tokenizer", "language"))
    group.add_argument(
        "--split-sentences",
        action="store_true",
        help="a record is running text, whose sentences are run alone. The default tokenizer for "
        "prose is then spacy",
    )


def corpus_from(
    arguments: argparse.Namespace, source: Source, **options: Any
) -> tuple[Corpus, Settings]:
    """The corpus, and the command's settings with any tokenizer that its format implies.

    Options that do not go together are refused at once. Nothing is read yet.
    """
    reading, settings = reading_from(arguments, source), settings_from(arguments)
    is_running_text = arguments.split_sentences or options.get("span_column") is not None
    if own := _OWN_TOKENIZERS.get(reading.format):
        if settings.tokenizer not in (None, *own):
            raise ValueError(f"{reading.format} has its own tokens; leave out --tokenizer")
        if is_running_text:
            flag = "--split-sentences" if arguments.split_sentences else "--span-column"
            raise ValueError(f"{reading.format} has no running text; leave out {flag}")
        settings = replace(settings, tokenizer=settings.tokenizer or own[0])
    tokenizer = settings.tokenizer or ("spacy" if is_running_text else None)
    if arguments.language is not None and tokenizer not in TOKENIZERS_WITH_LANGUAGE:
        raise ValueError(
            f"--language goes with --tokenizer {' or '.join(TOKENIZERS_WITH_LANGUAGE)}"
        )
    return Corpus(source, reading, split_sentences=is_running_text, **options), settings

"""The options that say how a corpus is read, for every command that reads one."""

import argparse

from elmo_fast.cli.reading_options import add_reading_arguments, reading_from
from elmo_fast.corpus.corpus import Corpus
from elmo_fast.files import Source
from elmo_fast.text.tokenizers import TOKENIZERS, TOKENIZERS_WITH_LANGUAGE

# These formats say what a token is.
_OWN_TOKENIZERS = {"fasta": "chars", "conllu": "whitespace", "conll": "whitespace"}


def add_input_arguments(parser: argparse.ArgumentParser, *, ids: bool = True) -> None:
    """Without `ids`, the options that name records are left out."""
    add_reading_arguments(parser, ids=ids)
    add = parser.add_argument_group("tokens").add_argument
    add(
        "--tokenizer",
        choices=TOKENIZERS,
        help="default: whitespace, and chars for FASTA. Use spacy or moses for raw prose, "
        "and jieba for Chinese",
    )
    add("--language", metavar="CODE", help="for moses and spacy (default: en)")
    add(
        "--split-sentences",
        action="store_true",
        help="a record is running text, whose sentences are run alone. The default tokenizer is "
        "then spacy",
    )


def corpus_from(arguments: argparse.Namespace, source: Source) -> Corpus:
    """Options that do not go together are refused at once. Nothing is read yet."""
    reading = reading_from(arguments, source)
    own = _OWN_TOKENIZERS.get(reading.format)
    tokenizer = (
        arguments.tokenizer or own or ("spacy" if arguments.split_sentences else "whitespace")
    )
    if own not in (None, tokenizer):
        raise ValueError(f"{reading.format} has its own tokens; leave out --tokenizer")
    if own and arguments.split_sentences:
        raise ValueError(f"{reading.format} has no running text; leave out --split-sentences")
    if arguments.language is not None and tokenizer not in TOKENIZERS_WITH_LANGUAGE:
        raise ValueError(
            f"--language goes with --tokenizer {' or '.join(TOKENIZERS_WITH_LANGUAGE)}"
        )
    return Corpus(
        source,
        reading,
        format_is_guess=arguments.format is None,
        tokenizer=tokenizer,
        language=arguments.language or "en",
        split_sentences=arguments.split_sentences,
    )

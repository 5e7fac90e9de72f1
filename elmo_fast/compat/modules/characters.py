"""From tokens to AllenNLP's character ids."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from elmo_fast.compat.runtime.markers import marker_characters
from elmo_fast.model import vocabulary
from elmo_fast.model.vocabulary import ByteVocabulary
from elmo_fast.text.sentences import tokenized

_RESIDUES = re.compile(r"[A-Z*.-]*")  # of a protein or of DNA, with stops and gaps


class ELMoCharacterMapper:
    """Spells one token. `tokens_to_add` gives special tokens a single character each."""

    max_word_length = 50

    # bilm-tf's numbering. The ids that are returned are one higher, as 0 is padding.
    beginning_of_sentence_character = vocabulary.BEGIN_SENTENCE
    end_of_sentence_character = vocabulary.END_SENTENCE
    beginning_of_word_character = vocabulary.BEGIN_WORD
    end_of_word_character = vocabulary.END_WORD
    padding_character = vocabulary.FILLER
    beginning_of_sentence_characters, end_of_sentence_characters = (
        marker_characters(max_word_length) - 1
    ).tolist()
    bos_token, eos_token = ByteVocabulary().markers

    def __init__(self, tokens_to_add: Mapping[str, int] | None = None) -> None:
        self.tokens_to_add = dict(tokens_to_add or {})

    def convert_word_to_char_ids(self: Any, word: str | None = None) -> list[int]:
        """Libraries written for AllenNLP before 0.9 call this on the class, with the word alone."""
        if word is None:
            self, word = ELMoCharacterMapper(), self
        added = word in self.tokens_to_add
        spelling = ByteVocabulary(self.max_word_length)
        ids: list[int] = spelling.ids([self.bos_token if added else word]).characters[0].tolist()
        if added:
            ids[1] = self.tokens_to_add[word] + 1
        return ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ELMoCharacterMapper) and vars(self) == vars(other)


def batch_to_ids(batch: Iterable[Sequence[str]]) -> torch.Tensor:
    """Lists of tokens to (sentences, longest sentence, 50) int64 ids, padded with rows of zeros."""
    sentences = token_lists(batch)
    width = ELMoCharacterMapper.max_word_length
    lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
    present = np.arange(lengths.max(initial=0)) < lengths[:, None]
    ids = np.zeros((*present.shape, width), np.int64)
    ids[present] = ByteVocabulary(width).ids(list(chain.from_iterable(sentences))).characters
    return torch.from_numpy(ids)


def token_lists(batch: Iterable[Sequence[str]]) -> list[list[str]]:
    """AllenNLP reads a string as one token for each character. Only a protein is right so."""
    batch = list(batch)
    for number, sentence in enumerate(batch):
        if isinstance(sentence, str) and not _RESIDUES.fullmatch(sentence):
            raise TypeError(
                f"sentence {number} is the string {sentence!r:.40}, so each of its characters "
                "would become a token. Pass text.split(), or list(text) if that is what you mean"
            )
    return tokenized(batch, list)

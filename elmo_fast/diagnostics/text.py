"""Text to measure on, and ways to cut it."""

import string
from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice
from typing import TypeAlias

import numpy as np

Text: TypeAlias = list[list[str]]

LATENCY_TOKENS = 20

_ENGLISH = """\
The ferry left an hour late because nobody could find the key to the fuel shed .
Thanks !
If the invoice is n't paid by 30 June , we will add 1.5 % for each month that follows .
I liked the soup , but the bread was stale and the waiter forgot about us twice .
Cells that lack this protein divide more slowly , although they look normal under a microscope .
Where did you put the ladder ?
The council voted 7 - 2 to close the bridge , and shop owners on both banks say that they were \
never asked , that the detour adds twenty minutes , and that the repairs could wait until winter .
RE : draft agenda ( second version )
He banks with a small firm in Zürich and fishes from the bank of the Limmat on Sundays .
lol no way , my phone died again :(
Turn the valve clockwise until it stops , then wait for the pressure to fall below 2 bar .
By the time the rain ended , the match had been moved indoors and half the crowd had gone home .
"""


def english_text() -> Text:
    """A few real sentences: a trained model's rounding error depends on what it reads."""
    return [line.split() for line in _ENGLISH.splitlines()]


def generated_text(sentences: int = 2000, seed: int = 0) -> Text:
    """Made-up words with the statistics of English web text that decide an engine's work.

    Those are the sentences' lengths, the share of distinct tokens, and the tokens' lengths.
    """
    random = np.random.RandomState(seed)  # its stream is frozen across numpy's releases
    ranks = np.arange(1, 13_001)
    word_lengths = 1 + random.poisson(0.72 * np.log(ranks))
    letters = iter(random.choice(list(string.ascii_lowercase), word_lengths.sum()).tolist())
    words = ["".join(islice(letters, length)) for length in word_lengths]
    frequencies = 1 / (ranks + 1.5)
    lengths = np.ceil(random.gamma(1.4, 8.6, sentences)).astype(int)
    stream = iter(random.choice(len(words), lengths.sum(), p=frequencies / frequencies.sum()))
    return [[words[word] for word in islice(stream, length)] for length in lengths]


def count_tokens(text: Text) -> int:
    return sum(map(len, text))


def first_tokens(sentences: Iterable[list[str]], tokens: int) -> Iterator[list[str]]:
    """The sentences that hold the first so many tokens: none empty, and the last one cut."""
    for sentence in filter(None, sentences):
        yield sentence[:tokens]
        tokens -= len(sentence)
        if tokens <= 0:
            return


def even_sentences(text: Text, count: int, length: int = LATENCY_TOKENS) -> Text:
    """The running text, cut into `count` sentences of `length` tokens. It wraps if too short."""
    stream = cycle(chain.from_iterable(text))
    return [list(islice(stream, length)) for _ in range(count)]


def spread_sample(text: Text, tokens: int) -> Text:
    """About so many tokens, in sentences taken at even steps through the order of length."""
    count = min(len(text), max(1, round(len(text) * tokens / count_tokens(text))))
    by_length = sorted(range(len(text)), key=lambda row: len(text[row]))
    picks = ((np.arange(count) + 0.5) * len(text) / count).astype(int)
    return [text[row] for row in sorted(by_length[pick] for pick in picks)]

"""Where a tokenizer's tokens stand in the text that it was given."""

import re
from collections.abc import Sequence

import numpy as np

from elmo_fast.text.quotes import plain_quotes

_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3002)])  # no space is above U+3000
_CONTROLS = r"[\x00-\x1f]*"  # Moses drops them, even inside a word
_TREEBANK_QUOTES = ("``", "''")


def token_offsets(text: str, tokens: Sequence[str]) -> np.ndarray:
    """(tokens, 2) int64: each token's start and end, in code points and in order.

    The tokenizer may have dropped text, changed its case, or rewritten its quotes. Any other
    change raises `ValueError`. After dropped text, a token takes the first place that fits.
    """
    kept, joined = "".join(text.split()), "".join(tokens)
    if not all(tokens) or (joined != kept and joined != plain_quotes(kept)):
        return _search(plain_quotes(text), tokens)
    # The tokens are exactly the characters that are not spaces, so their lengths place them.
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    places = np.flatnonzero(~_IS_SPACE.take(codes, mode="clip"))
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    ends = lengths.cumsum()
    offsets = np.empty((len(tokens), 2), np.int64)
    offsets[:, 0], offsets[:, 1] = places[ends - lengths], places[ends - 1] + 1
    return offsets


def tokens_in_span(text: str, offsets: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The first token that `text[start:end]` touches, and one past the last.

    A span that lies outside the text, or touches no token, raises `ValueError`.
    """
    if not 0 <= start < end <= len(text):
        raise ValueError(
            f"the span is {start} to {end}; expected 0 <= start < end <= {len(text)}, "
            "in characters of the text"
        )
    first = int(offsets[:, 1].searchsorted(start, "right"))
    last = int(offsets[:, 0].searchsorted(end, "left"))
    if first >= last:
        raise ValueError(f"there is no token in {text[start:end]!r:.40}, at {start}")
    return first, last


def _search(text: str, tokens: Sequence[str]) -> np.ndarray:
    """The slow way, token by token, for a tokenizer that dropped or changed something."""
    spans, end = [], 0
    for token in map(plain_quotes, tokens):
        start = end
        while not text.startswith(token, start) and text[start : start + 1].isspace():
            start += 1
        if text.startswith(token, start):
            end = start + len(token)
        else:
            start, end = _search_loosely(text, token, end)
        spans.append((start, end))
    return np.array(spans, np.int64).reshape(-1, 2)


def _search_loosely(text: str, token: str, place: int) -> tuple[int, int]:
    pattern = _CONTROLS.join(map(re.escape, token)) + ('|"' if token in _TREEBANK_QUOTES else "")
    for match in re.compile(pattern, re.IGNORECASE).finditer(text, place):
        start = match.start()
        # If the tokenizer dropped "the", the token "he" must not be found inside it.
        if start == place or not (_has_case(text[start - 1]) and _has_case(text[start])):
            return match.span()
    raise ValueError(
        f"the tokenizer gave {token!r:.40}, which is not in the text from {text[place:]!r:.40} on; "
        "offsets need tokens as they stand in the text"
    )


def _has_case(character: str) -> bool:
    return character.lower() != character.upper()

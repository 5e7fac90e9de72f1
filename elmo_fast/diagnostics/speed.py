"""An engine's speed, from tokens to arrays, with its token cache empty at every call."""

from statistics import median
from time import perf_counter

import numpy as np

from elmo_fast.diagnostics.text import Text, count_tokens, even_sentences, first_tokens
from elmo_fast.engine import Engine, LayerSelection, Request

_LEAST_CALLS, _MOST_CALLS = 3, 100
_FIRST_SAMPLE_TOKENS = 1024  # on fewer, the longest sentence alone would set the time
_SHARED_BYTES = 32 << 20  # as in `Encoder.embed`


def all_layers(engine: Engine, sentences: Text) -> list[np.ndarray]:
    """What `Encoder.embed` returns. Unlike an encoder, an engine lets us empty its cache."""
    layers = LayerSelection.parse("all", engine.config.num_layers)
    request = Request(layers, shared_bytes=_SHARED_BYTES, read_first=True)
    return [array for block in engine.embed(sentences, request) for array in block.copies]


def latency(engine: Engine, text: Text, seconds: float) -> float:
    """The median time for one sentence, over calls that take about `seconds` in all."""
    sentence = even_sentences(text, 1)
    times: list[float] = []
    while len(times) < _LEAST_CALLS or (len(times) < _MOST_CALLS and sum(times) < seconds):
        times.append(_cold_call(engine, sentence))
    return median(times)


def throughput(engine: Engine, text: Text, seconds: float) -> tuple[float, int]:
    """Tokens per second and their number, on as much of the text as takes about `seconds`."""
    wanted = _FIRST_SAMPLE_TOKENS
    while True:
        sample = list(first_tokens(text, wanted))
        tokens, elapsed = count_tokens(sample), _cold_call(engine, sample)
        if elapsed > seconds / 2 or tokens == count_tokens(text):
            return tokens / elapsed, tokens
        wanted = int(tokens * seconds / elapsed)


def _cold_call(engine: Engine, sentences: Text) -> float:
    engine.clear_cache()
    start = perf_counter()
    all_layers(engine, sentences)
    return perf_counter() - start

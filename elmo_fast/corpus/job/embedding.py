"""What `embed` computes: an engine, the request that it answers, and their description."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import compress
from typing import Any

import numpy as np

from elmo_fast.backends.base import DEFAULT_CACHE_BYTES
from elmo_fast.backends.cpu.threads import thread_count
from elmo_fast.engine import Block, Engine, Layers, LayerSelection, Record, Request
from elmo_fast.model import Model
from elmo_fast.model.fingerprint import fingerprint
from elmo_fast.settings import Settings
from elmo_fast.text.numbering import NumberedText
from elmo_fast.text.sentences import Tokenizer

# A kill loses the block in hand, so it is sized to take under half a minute on a slow core. The
# work of a token is about one multiply-add for each LSTM weight.
_MULTIPLY_ADDS_PER_THREAD = {"cpu": 1.25e12, "torch": 0.4e12}
_MAX_CPU_BATCH_TOKENS = 32_768
_MIN_BATCH_TOKENS = 1024
# Some 20,000 tokens, which a small corpus already fills, so that a large one takes no more.
_CACHE_BYTES_PER_DIM = 64 << 10
_MAX_UTF8_BYTES = 4


class Embedding:
    """The work of a job.

    Args:
        name: what outputs call the model.
        tuning: that of the run that is resumed, so that a GPU repeats its choices.
        max_rows: the most sentences that run side by side.
    """

    def __init__(
        self,
        model: Model,
        name: str,
        settings: Settings,
        tuning: Any = None,
        *,
        layers: Layers = "all",
        layer_weights: list[float] | None = None,
        pooling: str | None = None,
        normalize: bool = False,
        dtype: str = "float32",
        max_rows: int | None = None,
    ) -> None:
        config, warm_up = model.config, settings.warm_up or False
        selection = LayerSelection.parse(layers, config.num_layers, layer_weights, model.mixes)
        self.request = Request(selection, pooling, normalize, dtype)
        self.vector_shape = selection.shape(config.dim)
        self.identity = {"name": name, "fingerprint": fingerprint(model), "config": asdict(config)}
        self.model, self.settings = replace(model, weights={}), settings.for_model(model)
        self.engine = engine = Engine.of(model, self.settings, tuning)
        if engine.backend.device.type == "cpu":  # a GPU sizes the table from its own memory
            engine.cache_bytes = min(DEFAULT_CACHE_BYTES, config.dim * _CACHE_BYTES_PER_DIM)
            engine.clear_cache()
        if max_rows is not None and max_rows < engine.limits.rows:
            engine.limits = replace(engine.limits, rows=max_rows)
        is_learned = isinstance(layers, str) and layers.startswith("learned")
        self.description = {
            "layers": layers,
            "layer_weights": selection.weights if is_learned else layer_weights,
            "pooling": pooling,
            "normalize": normalize,
            "warm_up": warm_up if isinstance(warm_up, bool) else _digest(self.settings.warm_up),
            "sentence_markers": self.settings.sentence_markers,
            "backend": engine.backend.name,
            "device": engine.backend.device.type,
            "compute_type": engine.backend.compute_type,
        }

    @property
    def batch_tokens(self) -> int | None:
        config, backend = self.model.config, self.engine.backend
        if backend.device.type != "cpu":
            return None
        work = _MULTIPLY_ADDS_PER_THREAD.get(backend.name, 0) * thread_count()
        lstm_weights = 2 * config.lstm_layers * 9 * config.cell_dim * config.projection_dim
        return min(_MAX_CPU_BATCH_TOKENS, max(_MIN_BATCH_TOKENS, int(work / lstm_weights)))

    def blocks(self, records: Iterable[Record], tokenizer: Tokenizer) -> Iterator[Block]:
        backend = self.engine.backend
        request = self.request._replace(tokenizer=tokenizer, block_tokens=self.batch_tokens)
        for block in self.engine.embed(records, request):
            yield block
            if backend.name == "torch" and backend.device.type == "cpu":
                # Its rounding depends on which tokens are encoded together. A resumed job has the
                # same blocks as an unbroken one, but not the same table.
                self.engine.clear_cache()

    def count_cut(self, text: NumberedText) -> int:
        """The tokens that are longer than the model reads."""
        always_fits = (self.model.config.token_width - 2) // _MAX_UTF8_BYTES
        is_cut = np.fromiter(map(len, text.distinct), np.int64) > always_fits
        long = compress(text.distinct, is_cut.tolist())
        is_cut[np.flatnonzero(is_cut)] = list(map(self.model.vocabulary.is_cut, long))
        return int(np.count_nonzero(is_cut[text.tokens]))


def _digest(sentences: Any) -> str:
    return hashlib.sha256(json.dumps(sentences).encode()).hexdigest()

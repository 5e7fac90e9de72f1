"""An adapter for Ray Data, with one `Encoder` in each actor."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from elmo_fast import migrations
from elmo_fast.encoder import Encoder
from elmo_fast.engine import Layers
from elmo_fast.text.sentences import is_missing

__all__ = ["Embedder"]

_PICKLE_VERSION = 2


class Embedder:
    """Adds a column of vectors. Give the class to `Dataset.map_batches`, and its arguments to
    `fn_constructor_kwargs`.

    Args:
        model: as for `Encoder`. Each actor loads it, so a path must exist on every node.
        column: holds texts or lists of tokens. A missing value is an empty sentence.
        output_column: a new column's name.
        layers: as for `Encoder.embed`. The default is "all", or "average" with `pooling`.
        layer_weights: as for `Encoder.embed`.
        pooling: "mean" or "max" for one vector a row; otherwise there is one for each token.
        settings: `Encoder`'s, such as `tokenizer` and `language`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "original",
        *,
        column: str = "text",
        output_column: str = "embedding",
        layers: Layers | None = None,
        layer_weights: Sequence[float] | None = None,
        pooling: str | None = None,
        **settings: Any,
    ) -> None:
        if pooling not in (None, "mean", "max"):
            raise ValueError(f"pooling is {pooling!r}; expected 'mean', 'max' or None")
        self._encoder = Encoder(model, **settings)
        self._column, self._output_column, self._pooling = column, output_column, pooling
        self._layers = ("average" if pooling else "all") if layers is None else layers
        self._weights = layer_weights
        self._encoder.encode([], self._layers, layer_weights=layer_weights)  # to fail early

    def __call__(self, batch: Mapping[str, np.ndarray]) -> Any:
        if self._column not in batch:
            raise ValueError(f"there is no column {self._column!r} among {list(batch)}")
        if self._output_column in batch:
            raise ValueError(f"the column {self._output_column!r} exists; set output_column")
        sentences = ["" if is_missing(value) else value for value in batch[self._column]]
        encoder, layers, weights = self._encoder, self._layers, self._weights
        if self._pooling is None:
            arrays = list(encoder.embed_iter(sentences, layers, layer_weights=weights))
            return _with_arrays(batch, self._output_column, arrays)
        vectors = encoder.encode(sentences, layers, self._pooling, layer_weights=weights)
        return {**batch, self._output_column: vectors}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrations.ray_embedder_state(state)
        migrations.refuse_later(state.pop("version"), _PICKLE_VERSION)
        vars(self).update(state)


def _with_arrays(batch: Mapping[str, np.ndarray], name: str, arrays: list[np.ndarray]) -> Any:
    """The batch with one more column, of arrays whose shapes may differ."""
    if not arrays or "ray.data" not in sys.modules:
        return {**batch, name: np.fromiter(arrays, object, len(arrays))}
    # From a dictionary, Ray would give another type to a batch whose sentences have one length.
    from ray.data.block import BlockAccessor
    from ray.data.extensions import ArrowVariableShapedTensorArray

    table = BlockAccessor.for_block(BlockAccessor.batch_to_block(dict(batch))).to_arrow()
    return table.append_column(name, ArrowVariableShapedTensorArray.from_numpy(arrays))

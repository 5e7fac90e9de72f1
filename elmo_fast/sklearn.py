"""A scikit-learn transformer from texts to pooled vectors."""

import os
import threading
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from elmo_fast import migrations
from elmo_fast.checkpoints import load_model
from elmo_fast.encoder import Encoder
from elmo_fast.engine import Layers
from elmo_fast.errors import ModelError
from elmo_fast.extras import require
from elmo_fast.loaded_model import disposable
from elmo_fast.model.fingerprint import fingerprint
from elmo_fast.settings import Settings
from elmo_fast.text.columns import as_sentences
from elmo_fast.text.sentences import Sentence, is_one_sentence

require("sklearn", "sklearn", "ElmoVectorizer")

from sklearn.base import BaseEstimator, TransformerMixin  # noqa: E402

__all__ = ["ElmoVectorizer"]

_PICKLE_VERSION = 2
_KEPT_MODELS = 2
_loading = threading.Lock()


@dataclass(eq=False, repr=False)
class ElmoVectorizer(TransformerMixin, BaseEstimator, Settings):
    """One row of features for each text. It takes `Encoder`'s settings, and these of `encode`.

    It learns nothing, and holds the model's name and not its weights, so clones and pickles are
    small. A process loads the model once for all its vectorizers.
    """

    model: str | os.PathLike[str] = "original"
    _: KW_ONLY
    layers: Layers = "average"
    layer_weights: Sequence[float] | None = None
    pooling: str = "mean"
    normalize_embeddings: bool = False

    def fit(self, X: Iterable[Sentence], y: Any = None) -> "ElmoVectorizer":
        """Loads the model, checks the arguments, and notes which model it is."""
        self.fitted_on_ = self.model, self._encoder()[1]
        self._encode([])
        return self

    def transform(self, X: Iterable[Sentence]) -> np.ndarray:
        """(texts, features) float32. Several layers lie side by side."""
        if is_one_sentence(X):
            raise ValueError("X is one string; expected a list or a column of texts")
        return self._encode(as_sentences(X, "texts"))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"elmo{place}" for place in range(self._encode([]).shape[1])], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(migrations.vectorizer_state(state))
        migrations.refuse_later(state.pop("version"), _PICKLE_VERSION)
        super().__setstate__(state)

    def _encode(self, texts: Iterable[Sentence]) -> np.ndarray:
        encoder, identity = self._encoder()
        name, fitted = getattr(self, "fitted_on_", (self.model, identity))
        if fitted != identity:
            raise ModelError(
                f"{os.fspath(self.model)!r} is not the model that this vectorizer was fitted on, "
                f"which was then at {os.fspath(name)!r}. Its features would mislead the steps "
                "after it, so put that model back, or fit again"
            )
        vectors = encoder.encode(
            texts,
            self.layers,
            self.pooling,
            layer_weights=self.layer_weights,
            normalize_embeddings=self.normalize_embeddings,
        )
        return vectors.reshape(len(vectors), np.prod(vectors.shape[1:]))

    def _encoder(self) -> tuple[Encoder, str]:
        """A search over tokenizers shares one loaded model, unless they split its warm-up text."""
        settings = self.keywords()
        if isinstance(self.warm_up, bool | None):
            del settings["tokenizer"], settings["language"]
        elif isinstance(self.warm_up, Iterable) and not isinstance(self.warm_up, str):
            settings["warm_up"] = tuple(s if isinstance(s, str) else tuple(s) for s in self.warm_up)
        with _loading:
            name = cast(Hashable, self.model)
            encoder, identity = _shared_encoder(name, _files_state(self.model), **settings)
        return encoder.with_tokenizer(self.tokenizer, self.language), identity


@lru_cache(_KEPT_MODELS)
def _shared_encoder(
    name: str | os.PathLike[str], files_state: object, **settings: Any
) -> tuple[Encoder, str]:
    """With all that decides the model's features, whatever its name."""
    Settings(**settings).check()
    model = load_model(name)
    rest = model.sentence_markers, model.tokenizer, model.language, [m.weights for m in model.mixes]
    identity = f"{fingerprint(model)} {rest}"
    return Encoder(disposable(model), **settings), identity


def _files_state(model: str | os.PathLike[str]) -> frozenset[tuple[int, int, int]]:
    """Changes when a model on disk does, as one that is trained again in the same folder."""
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"the model is {model!r}; expected a name, a path or a URL")
    path = Path(os.path.expanduser(model))
    files = filter(os.path.isfile, path.iterdir() if os.path.isdir(path) else [path])
    return frozenset((s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, files))

"""The spaCy component "elmo". spaCy finds it by its entry point, so nobody has to import it."""

import inspect
import multiprocessing
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.pipeline import Sentencizer, TrainablePipe
from spacy.tokens import Doc, Span, Token
from spacy.util import load_config, minibatch

from elmo_fast.errors import ModelError
from elmo_fast.settings import Settings

_MODEL_FILE = "model.safetensors"
_DEFAULTS = {"model": "original", "layers": None, "layer_weights": None} | {
    setting.name: setting.default
    for setting in fields(Settings)
    if setting.name not in ("tokenizer", "language")  # the tokens are spaCy's own
}


class ElmoComponent:
    """Puts a vector for each token in `doc.tensor`, from which spaCy computes every `.vector`.

    Each sentence is read alone. A token of whitespace is left out of its sentence, and gets zeros.
    The model is loaded on first use, since `spacy.load` first builds this from the config and only
    then points it at the saved copy.
    """

    def __init__(
        self, nlp: Language, name: str, model: str, layers: Any, layer_weights: Any, **settings: Any
    ) -> None:
        Settings(**settings).check()
        self.name, self._nlp, self._source, self._settings = name, nlp, model, settings
        usual = "top" if layer_weights is None else "all"
        self._wanted = {
            "layers": usual if layers is None else layers,
            "layer_weights": layer_weights,
        }
        self._encoder: Any = None
        self._fingerprint: str | None = None

    def __call__(self, doc: Doc) -> Doc:
        [doc] = self.pipe([doc])
        return doc

    def pipe(self, docs: Iterable[Doc], batch_size: int = 1000) -> Iterator[Doc]:
        self._check_pipeline()
        encoder = self._encoder or self._load()
        width = encoder.encode([], **self._wanted).shape[1]
        for batch in minibatch(docs, batch_size):
            sentences = [sentence for doc in batch for sentence in _sentences(doc)]
            for doc in batch:
                doc.tensor = np.zeros((len(doc), width), np.float32)
                if doc.vocab.vectors.size:  # spaCy would take those, and not the tensor
                    doc.user_hooks["vector"] = doc.user_span_hooks["vector"] = _mean_vector
                    doc.user_token_hooks["vector"] = _token_vector
                    for hooks in doc.user_hooks, doc.user_span_hooks, doc.user_token_hooks:
                        hooks["has_vector"] = _has_vector
            vectors = encoder.embed_iter(sentences, **self._wanted)
            for sentence, values in zip(sentences, vectors, strict=True):
                sentence.doc.tensor[sentence.start : sentence.end] = values
            yield from batch

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        """The pipeline gets its own copy of the model, so that it can be moved and shipped."""
        from elmo_fast.checkpoints import native

        model = self._model()
        Path(path).mkdir(parents=True, exist_ok=True)
        native.save(model, Path(path, _MODEL_FILE))
        # spaCy has just written the config, with a path or a URL that may be private.
        if (saved := Path(path).parent / "config.cfg").exists():
            config = load_config(saved, interpolate=False)
            config["components"][self.name]["model"] = _MODEL_FILE
            config.to_disk(saved, interpolate=False)

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> "ElmoComponent":
        self._source, self._fingerprint = str(Path(path, _MODEL_FILE).resolve()), None
        self._load()
        return self

    def _model(self) -> Any:
        # These need torch, and spaCy imports this file for every pipeline, with ELMo or without.
        from elmo_fast.checkpoints import load_model
        from elmo_fast.model.fingerprint import fingerprint

        model = load_model(self._source)
        before, self._fingerprint = self._fingerprint, self._fingerprint or fingerprint(model)
        if before is not None and before != fingerprint(model):
            raise ModelError(f"{self._source} has changed since this pipeline loaded it")
        return model

    def _load(self) -> Any:
        import torch

        from elmo_fast.encoder import Encoder
        from elmo_fast.loaded_model import disposable

        threads = torch.get_num_threads()
        if multiprocessing.parent_process() is not None:
            torch.set_num_threads(1)  # torch's own threads hang in a child that was forked
        try:
            # Stating a tokenizer says that the tokens are right as they come.
            encoder = Encoder(disposable(self._model()), tokenizer="whitespace", **self._settings)
        finally:
            torch.set_num_threads(threads)
        if encoder.encode([], **self._wanted).ndim != 2:
            raise ValueError(
                f"layers is {self._wanted['layers']!r}, but a spaCy token has one vector; "
                "take one layer, 'average' or 'concat'"
            )
        self._encoder = encoder
        return encoder

    def _check_pipeline(self) -> None:
        names, nlp = self._nlp.pipe_names, self._nlp
        for later in names[names.index(self.name) + 1 :] if self.name in names else ():
            if isinstance(nlp.get_pipe(later), TrainablePipe):
                raise ValueError(
                    f"{later!r} may use doc.tensor too, so add {self.name!r} after it, or last"
                )
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        if nlp.vocab.vectors.size and "_apply_pipes" in callers:  # spaCy's worker under n_process
            raise ValueError(
                "this pipeline has word vectors of its own, which spaCy would give in place of "
                "ELMo's once a Doc has come back from another process; leave out n_process"
            )


def _sentences(doc: Doc) -> list[Span]:
    """The pipeline's own sentences, or else those that end in a stop."""
    if doc.has_annotation("SENT_START"):
        starts = [sentence.start for sentence in doc.sents]
    else:
        starts = np.flatnonzero(Sentencizer().predict([doc])[0]).tolist()
    return [doc[start:end] for start, end in pairwise([*starts, len(doc)])]


def _token_vector(token: Token) -> Any:
    return token.doc.tensor[token.i]


def _mean_vector(tokens: Doc | Span) -> Any:
    span = tokens[:]
    return span.doc.tensor[span.start : span.end].sum(0) / max(1, len(span))


def _has_vector(tokens: Doc | Span | Token) -> bool:
    return True


def make_component(nlp: Language, name: str, **config: Any) -> ElmoComponent:
    return ElmoComponent(nlp, name, **config)


# spaCy checks a config against the factory's signature, which therefore lists every setting.
make_component.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Any)
        for name in ("nlp", "name", *_DEFAULTS)
    ]
)
Language.factory("elmo", default_config=_DEFAULTS, assigns=["doc.tensor"], func=make_component)

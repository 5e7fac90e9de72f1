"""`Encoder`: text in, ELMo vectors out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch

from elmo_fast import migrations
from elmo_fast.checkpoints import load_files, load_model
from elmo_fast.engine import Block, Layers, LayerSelection, Record, Request
from elmo_fast.loaded_model import (
    LoadedModel,
    as_list,
    disposable,
    progress_bar,
    unpickled,
    with_progress,
)
from elmo_fast.model import Model
from elmo_fast.occurrences import Occurrences
from elmo_fast.settings import Settings
from elmo_fast.text.document import Document
from elmo_fast.text.prose import split_text
from elmo_fast.text.sentences import (
    Sentence,
    Tokenizer,
    is_from_spacy,
    is_one_sentence,
    tokens_of,
    whitespace_tokens,
)
from elmo_fast.text.targets import Targets

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from elmo_fast import keywords as kw

_POOLINGS = ("mean", "max")
_DTYPES = ("float32", "float16")
# Large enough for numpy to ask for huge pages, which are several times quicker to fill.
_SHARED_BYTES = 32 << 20


class Encoder(LoadedModel):
    """Embeds sentences. A sentence's vectors depend on no other sentence and on no earlier call.

    A sentence is a list of tokens, a string, or a spaCy `Doc` or `Span`. One of the last three in
    place of the list of sentences is one sentence, and its result has no batch axis.

    Args:
        model: a known name, a folder, an archive, a URL, or `hf://owner/repo`.
        settings: the fields of `elmo_fast.settings.Settings`, such as `device`, `compute_type`
            and `tokenizer`.
    """

    def __init__(self, model: str | os.PathLike[str] | Model = "original", **settings: Any) -> None:
        asked = Settings(**settings)
        asked.check()
        loaded = model if isinstance(model, Model) else disposable(load_model(model))
        super().__init__(loaded, asked)

    @classmethod
    def from_files(
        cls,
        options_file: str | os.PathLike[str],
        weight_file: str | os.PathLike[str],
        **settings: Any,
    ) -> "Encoder":
        """From a pair of bilm-tf files. The settings are the constructor's."""
        return cls(disposable(load_files(options_file, weight_file)), **settings)

    def with_tokenizer(
        self, tokenizer: str | Tokenizer | None, language: str | None = None
    ) -> "Encoder":
        """An encoder that shares this one's loaded model, and splits its text another way."""
        other = object.__new__(type(self))
        settings = replace(self._settings, tokenizer=tokenizer, language=language)
        settings.check()
        vars(other).update(vars(self), _settings=settings)
        return other

    @property
    def dim(self) -> int:
        return self._engine.config.dim

    @property
    def num_layers(self) -> int:
        """Counts the token layer, which is layer 0."""
        return self._engine.config.num_layers

    @overload
    def embed(  # type: ignore[overload-overlap]
        self, sentences: str, layers: Layers = ..., **options: "Unpack[kw.Arrays]"
    ) -> np.ndarray: ...
    @overload
    def embed(  # type: ignore[overload-overlap]
        self, sentences: str, layers: Layers = ..., **options: "Unpack[kw.Tensors]"
    ) -> torch.Tensor: ...
    @overload
    def embed(
        self, sentences: Iterable[Sentence], layers: Layers = ..., **options: "Unpack[kw.Arrays]"
    ) -> list[np.ndarray]: ...
    @overload
    def embed(
        self, sentences: Iterable[Sentence], layers: Layers = ..., **options: "Unpack[kw.Tensors]"
    ) -> list[torch.Tensor]: ...
    @overload
    def embed(
        self,
        sentences: str | Iterable[Sentence],
        layers: Layers = ...,
        **options: "Unpack[kw.Either]",
    ) -> Any: ...

    def embed(
        self,
        sentences: str | Iterable[Sentence],
        layers: Layers = "all",
        *,
        layer_weights: Sequence[float] | np.ndarray | torch.Tensor | None = None,
        dtype: Any = "float32",
        convert_to_tensor: bool = False,
        show_progress_bar: bool = False,
    ) -> Any:
        """A list with one array for each sentence, shaped (layers, tokens, dim).

        `layers` is "all", "top", "average", "sum", "concat", "learned", an index or a list of
        indices. `layer_weights` adds those layers up instead, each times its weight. A single
        layer or a reduction has no layer axis. `convert_to_tensor` leaves tensors on the device.
        `dtype` is "float32", or "float16" for results of half the size.
        """
        steps = {"tokenizer": self._tokenizer(), "shared_bytes": _SHARED_BYTES, "read_first": True}
        request = self._request(layers, layer_weights, dtype, convert_to_tensor, **steps)
        checked = self._checked(sentences, request.tokenizer)
        bar = progress_bar(sentences, show_progress_bar)
        results = list(self._arrays(checked, request, convert_to_tensor, bar))
        return results[0] if is_one_sentence(sentences) else results

    @overload
    def embed_iter(
        self, sentences: Iterable[Sentence], layers: Layers = ..., **options: "Unpack[kw.Arrays]"
    ) -> Iterator[np.ndarray]: ...
    @overload
    def embed_iter(
        self, sentences: Iterable[Sentence], layers: Layers = ..., **options: "Unpack[kw.Tensors]"
    ) -> Iterator[torch.Tensor]: ...
    @overload
    def embed_iter(
        self, sentences: Iterable[Sentence], layers: Layers = ..., **options: "Unpack[kw.Either]"
    ) -> Iterator[Any]: ...

    def embed_iter(
        self,
        sentences: str | Iterable[Sentence],
        layers: Layers = "all",
        *,
        layer_weights: Sequence[float] | np.ndarray | torch.Tensor | None = None,
        dtype: Any = "float32",
        convert_to_tensor: bool = False,
        show_progress_bar: bool = False,
    ) -> Iterator[Any]:
        """`embed`, lazily: it reads ahead by a bounded amount of text."""
        # No allocation is shared, so that keeping a few of a long stream holds no more than those.
        steps = {"tokenizer": self._tokenizer(), "shared_bytes": 0}
        request = self._request(layers, layer_weights, dtype, convert_to_tensor, **steps)
        checked = self._checked(sentences, request.tokenizer)
        bar = progress_bar(sentences, show_progress_bar)
        return self._arrays(checked, request, convert_to_tensor, bar)

    @overload
    def embed_text(  # type: ignore[overload-overlap]
        self, texts: str, layers: Layers = ..., **options: "Unpack[kw.Arrays]"
    ) -> Document[np.ndarray]: ...
    @overload
    def embed_text(  # type: ignore[overload-overlap]
        self, texts: str, layers: Layers = ..., **options: "Unpack[kw.Tensors]"
    ) -> Document[torch.Tensor]: ...
    @overload
    def embed_text(
        self, texts: Iterable[str], layers: Layers = ..., **options: "Unpack[kw.Arrays]"
    ) -> list[Document[np.ndarray]]: ...
    @overload
    def embed_text(
        self, texts: Iterable[str], layers: Layers = ..., **options: "Unpack[kw.Tensors]"
    ) -> list[Document[torch.Tensor]]: ...
    @overload
    def embed_text(
        self, texts: Iterable[str], layers: Layers = ..., **options: "Unpack[kw.Either]"
    ) -> Any: ...

    def embed_text(
        self,
        texts: str | Iterable[str],
        layers: Layers = "all",
        *,
        layer_weights: Sequence[float] | np.ndarray | torch.Tensor | None = None,
        dtype: Any = "float32",
        convert_to_tensor: bool = False,
        show_progress_bar: bool = False,
    ) -> Any:
        """A `Document` for a raw text, or a list of them for a list of texts.

        Each text is split into sentences and tokens, and each sentence is read alone. The
        sentences of all the texts are batched together. The other arguments are `embed`'s.
        """
        request = self._request(layers, layer_weights, dtype, convert_to_tensor, shared_bytes=0)
        given = list(as_list(texts, "texts"))
        for number, text in enumerate(given):
            if not isinstance(text, str):
                raise TypeError(
                    f"text {number} is {type(text).__name__} ({text!r:.40}); expected a string. "
                    "Lists of tokens go to `embed`"
                )
        tokenizer = self._settings.text_tokenizer(self._model)
        self._checked(given, tokenizer)
        splits = [split_text(text, tokenizer) for text in given]
        # A text with no token runs as one empty sentence, which gives its vectors their shape.
        records = [Record(None, split.sentences or [[]]) for split in splits]
        arrays = self._arrays(
            records, request, convert_to_tensor, progress_bar(given, show_progress_bar, "texts")
        )
        documents = [
            Document(text, split.tokens(text), split.offsets, split.sentence_bounds(), vectors)
            for text, split, vectors in zip(given, splits, arrays, strict=True)
        ]
        return documents[0] if isinstance(texts, str) else documents

    @overload
    def encode(
        self,
        sentences: str | Iterable[Sentence],
        layers: Layers = ...,
        pooling: str = ...,
        **options: "Unpack[kw.PooledArray]",
    ) -> np.ndarray: ...
    @overload
    def encode(
        self,
        sentences: str | Iterable[Sentence],
        layers: Layers = ...,
        pooling: str = ...,
        **options: "Unpack[kw.PooledTensor]",
    ) -> torch.Tensor: ...
    @overload
    def encode(  # type: ignore[overload-overlap]
        self,
        sentences: str,
        layers: Layers = ...,
        pooling: str = ...,
        **options: "Unpack[kw.PooledTensors]",
    ) -> torch.Tensor: ...
    @overload
    def encode(
        self,
        sentences: Iterable[Sentence],
        layers: Layers = ...,
        pooling: str = ...,
        **options: "Unpack[kw.PooledTensors]",
    ) -> list[torch.Tensor]: ...
    @overload
    def encode(
        self,
        sentences: str | Iterable[Sentence],
        layers: Layers = ...,
        pooling: str = ...,
        **options: "Unpack[kw.PooledEither]",
    ) -> Any: ...

    def encode(
        self,
        sentences: str | Iterable[Sentence],
        layers: Layers = "average",
        pooling: str = "mean",
        *,
        layer_weights: Sequence[float] | np.ndarray | torch.Tensor | None = None,
        normalize_embeddings: bool = False,
        dtype: Any = "float32",
        convert_to_tensor: bool = False,
        convert_to_numpy: bool = True,
        batch_size: int | None = None,
        show_progress_bar: bool = False,
    ) -> Any:
        """One vector for each sentence: (sentences, dim), or (sentences, layers, dim).

        Layers are reduced, tokens are pooled by "mean" or "max", and then the result is
        normalised if asked. An empty sentence gives zeros.

        As in sentence-transformers, `convert_to_numpy=False` gives a list of tensors, unless
        `convert_to_tensor` asks for one. Its `batch_size` is accepted, and changes nothing.
        """
        if pooling not in _POOLINGS:
            raise ValueError(f"pooling is {pooling!r}; expected 'mean' or 'max'")
        as_tensor = convert_to_tensor or not convert_to_numpy
        tokenizer = self._tokenizer(pooled=True)
        steps = {"tokenizer": tokenizer, "pooling": pooling, "normalize": normalize_embeddings}
        request = self._request(layers, layer_weights, dtype, as_tensor, **steps)
        checked = self._checked(sentences, tokenizer)
        pooled: Any = None
        if isinstance(checked, list) and not request.on_device:  # so blocks need no joining
            shape = len(checked), *request.layers.shape(self.dim)
            pooled = self._engine.arrays.empty_on_host(shape, request.dtype)
        blocks = self._engine.embed(checked, request, into=pooled)
        bar = progress_bar(sentences, show_progress_bar)
        parts = [block.values for block in with_progress(blocks, bar)]
        pooled = self._joined(parts, request) if pooled is None else pooled
        if as_tensor and not request.on_device:
            pooled = torch.from_numpy(pooled)
        if is_one_sentence(sentences):
            return pooled[0]
        return pooled if convert_to_tensor or convert_to_numpy else list(pooled)

    def occurrences(
        self,
        sentences: str | Iterable[Sentence],
        words: str | Iterable[str],
        layers: Layers = "top",
        ignore_case: bool = False,
        *,
        layer_weights: Sequence[float] | np.ndarray | torch.Tensor | None = None,
        dtype: Any = "float32",
        show_progress_bar: bool = False,
    ) -> Occurrences:
        """Every use of these words, each with the vector that `embed` gives for that token.

        Raw prose is split as for `encode`, so "bank." is a use of "bank". A sentence with none of
        the words never reaches the model.
        """
        request = self._request(layers, layer_weights, dtype, as_tensors=False)
        targets, tokenizer = Targets(words, ignore_case), self._tokenizer(pooled=True)

        def records() -> Iterator[Record]:
            checked = self._checked(sentences, tokenizer)
            bar = progress_bar(sentences, show_progress_bar)
            for number, sentence in enumerate(bar(checked) if bar else checked):
                tokens = tokens_of(sentence, number, tokenizer)[0]
                if found := targets.find(tokens):
                    uses = [(word, number, position, tokens) for position, word in found.items()]
                    yield Record(uses, [tokens], keep=list(found))

        uses, parts = [], []
        for block in self._engine.embed(records(), request):
            uses += [use for record in block.records for use in record.payload]
            parts.append(np.ascontiguousarray(np.moveaxis(block.values, -2, 0)))
        word, sentence, position, tokens = zip(*uses, strict=True) if uses else [()] * 4
        return Occurrences(
            np.array(word, object),
            np.array(sentence, np.int64),
            np.array(position, np.int64),
            list(tokens),
            self._joined(parts, request),
        )

    def _request(
        self, layers: Layers, weights: Any, dtype: Any, as_tensors: bool, **steps: Any
    ) -> Request:
        selection = LayerSelection.parse(layers, self.num_layers, weights, self._model.mixes)
        on_device = bool(as_tensors) and self.device.type != "cpu"
        if on_device:  # there a result is a view of its block
            steps.pop("shared_bytes", None)
        return Request(selection, dtype=_dtype_name(dtype), on_device=on_device, **steps)

    def _arrays(
        self, records: Iterable[Any], request: Request, as_tensors: bool, bar: Any
    ) -> Iterator[Any]:
        """An array or a tensor for each record."""

        def split(block: Block) -> Iterable[Any]:
            arrays = block.copies
            if request.on_device:
                arrays = block.values.split(block.lengths.tolist(), dim=-2)
            if any(map(is_from_spacy, set(map(type, block.records)))):
                arrays = map(_with_zeros_for_whitespace, arrays, block.records)
            return map(torch.as_tensor, arrays) if as_tensors else arrays

        blocks = with_progress(self._engine.embed(records, request), bar)
        yield from chain.from_iterable(map(split, blocks))

    def _joined(self, parts: list[Any], request: Request) -> Any:
        """One array of all the parts' rows. Each part is let go once it is copied."""
        if len(parts) == 1:
            return parts[0]
        end = sum(map(len, parts))
        shape = end, *request.layers.shape(self.dim)
        whole: Any
        if request.on_device:
            whole = torch.empty(shape, dtype=getattr(torch, request.dtype), device=self.device)
        else:
            whole = np.empty(shape, request.dtype)
        while parts:
            part = parts.pop()
            whole[end - len(part) : end] = part
            end -= len(part)
        return whole

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__init__(*unpickled(migrations.encoder_state(state)))

    def __repr__(self) -> str:
        return self._repr(f"dim={self.dim}, num_layers={self.num_layers}")


def _with_zeros_for_whitespace(vectors: Any, sentence: Any) -> Any:
    """So that there is a row for each token of a spaCy `Doc`."""
    if not (spaces := whitespace_tokens(sentence)):
        return vectors
    shape = *vectors.shape[:-2], len(sentence), vectors.shape[-1]
    whole = vectors.new_zeros(shape) if torch.is_tensor(vectors) else np.zeros(shape, vectors.dtype)
    whole[..., np.delete(np.arange(len(sentence)), spaces).tolist(), :] = vectors
    return whole


def _dtype_name(dtype: Any) -> str:
    """Of a name, or of numpy's or torch's own type."""
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise ValueError(f"dtype is {dtype!r}; expected 'float32' or 'float16'")
    return name

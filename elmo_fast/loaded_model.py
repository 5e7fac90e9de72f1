"""What `Encoder` and `LanguageModel` share: settings, the way in for a caller's text, pickling."""

from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import asdict, astuple, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from elmo_fast import migrations
from elmo_fast.engine import Block, Engine
from elmo_fast.model import LearnedMix, Model
from elmo_fast.model.config import Config
from elmo_fast.model.weights import DisposableWeights
from elmo_fast.settings import Settings
from elmo_fast.text.check import SAMPLE, check_text
from elmo_fast.text.columns import as_sentences
from elmo_fast.text.sentences import (
    Sentence,
    Tokenizer,
    is_one_sentence,
    tokens_of,
    whitespace_tokens,
)

PICKLE_VERSION = 3
_SAMPLE_CHARACTERS = 1_000_000  # the most that is read ahead for the check alone


class LoadedModel:
    """A model on its device, with the settings that it runs under."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._settings = settings.for_model(model)
        self._engine = Engine.of(model, self._settings)
        self._model = replace(model, weights={})  # the back end has its own copy

    @property
    def device(self) -> torch.device:
        return self._engine.backend.device

    @property
    def backend(self) -> str:
        return self._engine.backend.name

    @property
    def compute_type(self) -> str:
        return self._engine.backend.compute_type

    def tokenize(self, sentence: Sentence) -> list[str]:
        """The tokens that `embed` gives vectors for, and `score` gives scores for."""
        tokenizer = self._tokenizer()
        [checked] = self._checked([sentence], tokenizer)
        tokens = tokens_of(checked, 0, tokenizer)[0]
        for place in whitespace_tokens(checked):
            tokens.insert(place, checked[place].text)  # type: ignore[attr-defined]
        return tokens

    def _tokenizer(self, pooled: bool = False) -> Tokenizer:
        return self._settings.sentence_tokenizer(self._model, pooled)

    def _checked(self, given: Any, tokenizer: Tokenizer) -> Iterable[Sentence]:
        """A caller's sentences, once the first of them have shown that they are what they seem."""
        sentences = as_list(given)

        def check(sample: list[Sentence]) -> None:
            check_text(sample, tokenizer, tokenizer_stated=self._settings.tokenizer is not None)

        if isinstance(sentences, list):
            check(sentences[:SAMPLE])
            return sentences
        rest = iter(sentences)

        def first() -> Iterator[Sentence]:
            sample: list[Sentence] = []
            failure = None
            try:
                sample.extend(_sample_of(rest))
            except Exception as error:  # the source cannot give these again, so they go first
                failure = error
            check(sample)
            yield from sample
            if failure is not None:
                raise failure

        return chain(first(), rest)

    def __getstate__(self) -> dict[str, Any]:
        model, weights = self._model, self._engine.backend.weights()
        return {
            "version": PICKLE_VERSION,
            "config": asdict(model.config),
            "weights": {name: tensor.numpy() for name, tensor in weights.items()},
            "vocabulary": model.vocabulary,
            "tokenizer": (model.tokenizer, model.language),
            "mixes": list(map(astuple, model.mixes)),
            "carried_state": model.carried_state,
            "settings": self._settings.keywords(),
        }

    def _repr(self, sizes: str) -> str:
        return (
            f"{type(self).__name__}({sizes}, backend={self.backend!r}, "
            f"device={str(self.device)!r}, compute_type={self.compute_type!r})"
        )


def unpickled(state: dict[str, Any]) -> tuple[Model, Settings]:
    """From what `__getstate__` gave."""
    migrations.refuse_later(state["version"], PICKLE_VERSION)
    tokenizer, language = state["tokenizer"]
    model = Model(
        Config(**state["config"]),
        as_tensors(state["weights"]),
        state["vocabulary"],
        tokenizer=tokenizer,
        language=language,
        mixes=tuple(LearnedMix(*mix) for mix in state["mixes"]),
        carried_state=state["carried_state"],
    )
    return model, Settings(**state["settings"])


def as_tensors(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Ray and joblib hand over read-only arrays, of which torch would warn."""
    return {
        name: torch.from_numpy(np.require(array, requirements="W"))
        for name, array in arrays.items()
    }


def disposable(model: Model) -> Model:
    """For a model that nobody else holds: the back end may free each weight that it has copied."""
    return replace(model, weights=DisposableWeights(model.weights))


def as_list(given: Any, name: str = "sentences") -> Iterable[Any]:
    """A lone sentence, a column or any other iterable of sentences, as an iterable of them."""
    return [given] if is_one_sentence(given) else as_sentences(given, name)


def progress_bar(given: Any, show: bool, unit: str = "sentences") -> Callable[..., tqdm] | None:
    """What opens a bar for these sentences on standard error, if one is to `show`."""
    if not show:
        return None
    sentences = as_list(given)
    total = len(sentences) if isinstance(sentences, Sized) else None
    return partial(tqdm, total=total, unit=f" {unit}")


def with_progress(blocks: Iterator[Block], bar: Callable[..., tqdm] | None) -> Iterator[Block]:
    def counted(opened: tqdm) -> Iterator[Block]:
        with opened:
            for block in blocks:
                opened.update(len(block.records))
                yield block
                del block  # or it would be held while the next is computed

    return counted(bar()) if bar else blocks


def _sample_of(sentences: Iterator[Any]) -> Iterator[Sentence]:
    """Lists are copied, because a lazy source may reuse its list."""
    characters = 0
    for number, sentence in enumerate(islice(sentences, SAMPLE)):
        if is_one_sentence(sentence):
            size = len(sentence)
        else:
            sentence, size = tokens_of(sentence, number, None)
        yield sentence
        if (characters := characters + size) > _SAMPLE_CHARACTERS:
            return

"""`LanguageModel`: text in, probabilities out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import torch

from elmo_fast import migrations
from elmo_fast.checkpoints import load_model
from elmo_fast.engine import Block
from elmo_fast.engine.sentence_scores import Perplexity, SentenceScorer, Totals
from elmo_fast.errors import ModelError
from elmo_fast.loaded_model import (
    LoadedModel,
    as_list,
    as_tensors,
    disposable,
    progress_bar,
    unpickled,
    with_progress,
)
from elmo_fast.model import Model
from elmo_fast.model.softmax import Softmax
from elmo_fast.settings import Settings
from elmo_fast.sources.names import released_name
from elmo_fast.text.sentences import Sentence, is_one_sentence, whitespace_tokens

Substitutes = list[tuple[str, float]]


class LanguageModel(LoadedModel):
    """Gives probabilities of words. A sentence's depend on no other sentence and no earlier call.

    Sentences and settings are as for `Encoder`, and the model must have a softmax. It reads any
    token, but predicts only its own `words`: any other is scored as `<UNK>`. A model that was
    trained with its state carried between sentences starts warm, unless `warm_up` is False.
    """

    def __init__(self, model: str | os.PathLike[str] | Model, **settings: Any) -> None:
        asked = Settings(**settings)
        asked.check()
        if asked.sentence_markers is False:
            raise ValueError("a language model needs its sentence markers, to predict a first word")
        self._start(model if isinstance(model, Model) else load_with_softmax(model), asked)

    def _start(self, model: Model, settings: Settings) -> None:
        if model.softmax is None:
            raise _no_softmax("MODEL", "the model")
        # A sentence's first word is predicted from its marker, whatever the model's format did.
        super().__init__(model, replace(settings, sentence_markers=True))
        self._softmax, self._scorer = model.softmax, SentenceScorer(self._engine, model.softmax)
        if settings.warm_up is None and model.carried_state:
            self._scorer.warm_up()
            self._settings.warm_up = None  # so that a pickle warms itself up in the same way

    @property
    def words(self) -> list[str]:
        """Those that it predicts, with `<S>`, `</S>` and `<UNK>` among them."""
        return list(self._softmax.words)

    @overload
    def score(self, sentences: str, *, show_progress_bar: bool = ...) -> np.ndarray: ...  # type: ignore[overload-overlap]
    @overload
    def score(
        self, sentences: Iterable[Sentence], *, show_progress_bar: bool = ...
    ) -> list[np.ndarray]: ...
    def score(self, sentences: str | Iterable[Sentence], *, show_progress_bar: bool = False) -> Any:
        """For each sentence, natural logs of probabilities, shaped (2, tokens + 1).

        Row 0 has each token's after the tokens before it, and then that of the sentence's end.
        Row 1 has each token's before the tokens after it, and then that of the sentence's start.
        """
        blocks = map(self._scorer.scores, self._blocks(sentences, show_progress_bar))
        results = [each for scores in blocks for each in scores.split()]
        return results[0] if is_one_sentence(sentences) else results

    def perplexity(
        self, sentences: str | Iterable[Sentence], *, show_progress_bar: bool = False
    ) -> Perplexity:
        """Over all the tokens and each sentence's last marker. Empty sentences are left out.

        Raw prose is split as for `Encoder.encode`.
        """
        totals = Totals()
        for block in self._blocks(sentences, show_progress_bar, pooled=True):
            totals.add(self._scorer.scores(block))
        return totals.perplexity()

    @overload
    def substitutes(self, sentences: Sentence, positions: int, k: int = ...) -> Substitutes: ...
    @overload
    def substitutes(self, sentences: Sentence, *, position: int, k: int = ...) -> Substitutes: ...
    @overload
    def substitutes(
        self, sentences: Iterable[Sentence], positions: Sequence[int] | np.ndarray, k: int = ...
    ) -> list[Substitutes]: ...
    def substitutes(
        self, sentences: Any, positions: Any = None, k: int = 10, *, position: int | None = None
    ) -> Any:
        """The `k` likeliest words at a token's position, with their probabilities, best first.

        Give one sentence and one position, or many sentences and a position for each. The token
        that stands there plays no part. The probabilities add up to 1 over all `words` but `<S>`,
        `</S>` and `<UNK>`.
        """
        if (positions is None) == (position is None):
            raise TypeError("give one position, or a list of positions with one for each sentence")
        positions = position if positions is None else positions
        is_one = np.ndim(positions) == 0
        given = [sentences] if is_one else list(as_list(sentences))
        places = np.atleast_1d(positions)
        if places.ndim > 1 or (places.size and places.dtype.kind not in "iu"):
            raise TypeError(f"position is {positions!r:.60}; expected whole numbers")
        if not isinstance(k, int | np.integer):
            raise TypeError(f"k is {k!r}; expected a whole number")
        if k < 1:
            raise ValueError(f"k is {k}; expected 1 or more")
        if len(places) != len(given):
            raise ValueError(f"there are {len(given)} sentences, but {len(places)} positions")
        results: list[Substitutes] = []
        for block in self._blocks(given):
            own, lengths = places[len(results) :][: len(block.lengths)].astype(int), block.lengths
            for at in np.flatnonzero((own < -lengths) | (own >= lengths))[:1]:
                which = "the sentence" if is_one else f"sentence {len(results) + at}"
                raise IndexError(f"position is {own[at]}, but {which} has {lengths[at]} tokens")
            results += self._scorer.substitutes(block, own % lengths, k)
        return results[0] if is_one else results

    def _blocks(self, sentences: Any, bar: bool = False, pooled: bool = False) -> Iterator[Block]:
        request = self._scorer.request(self._tokenizer(pooled))
        blocks = self._engine.embed(self._checked(sentences, request.tokenizer), request)
        blocks = blocks if pooled else map(_refuse_whitespace_tokens, blocks)
        return with_progress(blocks, progress_bar(sentences, bar))

    def __getstate__(self) -> dict[str, Any]:
        softmax = vars(self._softmax).items()
        arrays = {
            name: value.numpy(force=True) for name, value in softmax if torch.is_tensor(value)
        }
        lists = {name: value for name, value in softmax if name not in arrays}
        return super().__getstate__() | {"softmax": (lists, arrays)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrations.language_model_state(state)
        model, settings = unpickled(state)
        lists, arrays = state["softmax"]
        self._start(replace(model, softmax=Softmax(**lists, **as_tensors(arrays))), settings)

    def __repr__(self) -> str:
        return self._repr(f"words={len(self._softmax.words)}")


def _refuse_whitespace_tokens(block: Block) -> Block:
    """They have no score, so the places of the tokens after them would shift."""
    for sentence in filter(whitespace_tokens, block.records):
        raise ValueError(
            f"{sentence.text!r:.60} has a token of whitespace, which cannot be scored; "
            "pass [token.text for token in doc if not token.is_space]"
        )
    return block


def load_with_softmax(
    source: str | os.PathLike[str], options: str | os.PathLike[str] | None = None
) -> Model:
    """For one `LanguageModel`, which may use up its weights."""
    if isinstance(source, str) and released_name(source):  # before 374 MB are downloaded
        raise _no_softmax(source, repr(source))
    model = load_model(source, options, with_softmax=True)
    if model.softmax is None:
        raise _no_softmax(os.fspath(source), repr(os.fspath(source)))
    return disposable(model)


def _no_softmax(argument: str, name: str) -> ModelError:
    return ModelError(
        f"{name} has no softmax, so it gives vectors but no probabilities. HDF5 weights and Hub "
        "modules never hold one. Give the model's TensorFlow training checkpoint, with its "
        "options.json and vocab.txt beside it: github.com/allenai/bilm-tf links the original's, "
        "and many of NLPL's archives hold theirs. Or fit a softmax to your own text: "
        f"elmo-fast train CORPUS FOLDER --from {argument} --freeze. The model 'demo' has one"
    )

"""The one list of settings. Keywords, flags, pickles and adapters all follow from it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from elmo_fast.backends import BACKENDS, COMPUTE_TYPES
from elmo_fast.text.sentences import Sentence, Tokenizer
from elmo_fast.text.tokenizers import (
    TOKENIZERS,
    TOKENIZERS_WITH_LANGUAGE,
    choose_tokenizer,
    make_tokenizer,
)
from elmo_fast.text.warm_up import warm_up_sentences

if TYPE_CHECKING:  # a command's --help reads this file, and should not wait for torch
    import torch

    from elmo_fast.model import Model


def _setting(default: Any, summary: str, choices: tuple[str, ...] | None = None) -> Any:
    return field(default=default, metadata={"summary": summary, "choices": choices})


@dataclass(kw_only=True, eq=False)
class Settings:
    """How a model runs, and how its text is split. None always leaves the choice to the model."""

    device: str | torch.device = _setting(
        "auto", "where the model runs: auto (a GPU if torch sees one), cpu, cuda:0 and so on"
    )
    backend: str = _setting(
        "auto", "whose kernels run. Only auto ever falls back to others", ("auto", *BACKENDS)
    )
    compute_type: str = _setting(
        "auto",
        "the arithmetic. auto is float32, but on a GPU it is float16 if this model's measured "
        "error in that type is within 5e-3",
        ("auto", *COMPUTE_TYPES),
    )
    warm_up: bool | Iterable[Sentence] | None = _setting(
        None,
        "start each sentence from the state that a fixed text leaves, not from zero. Use it to "
        "feed a model that was trained on AllenNLP's vectors. Scoring does so by default, if the "
        "model was trained with carried state",
    )
    sentence_markers: bool | None = _setting(
        None, "whether <S> and </S> are read around each sentence (default: as the model's format)"
    )
    tokenizer: str | Tokenizer | None = _setting(
        None,
        "what splits a string into tokens (default: the model's own. Prose is split into words "
        "for a pooled result, and at spaces for a result for each token)",
        TOKENIZERS,
    )
    language: str | None = _setting(
        None, "of the text, for the tokenizers moses and spacy (default: the model's, or else en)"
    )
    cache_bytes: int | None = _setting(
        None,
        "the most that is kept about tokens between calls (default: 64 MiB, or on a GPU a "
        "sixteenth of its free memory, up to 2 GiB)",
    )

    def keywords(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Settings)}

    def check(self) -> None:
        """Catch a mistake before a model is loaded or downloaded."""
        from elmo_fast.backends.choice import check_settings

        check_settings(self.backend, self.device, self.compute_type)
        if self.tokenizer is not None:
            choose_tokenizer(self.tokenizer, self.language)
            if self.language not in (None, "en") and self.tokenizer not in TOKENIZERS_WITH_LANGUAGE:
                raise ValueError(f"language goes with moses or spacy, and not {self.tokenizer!r}")
        if self.sentence_markers not in (None, True, False):
            raise TypeError(
                f"sentence_markers is {self.sentence_markers!r}; expected True or False"
            )
        size = self.cache_bytes
        if size is not None and (not isinstance(size, int) or size < 0):
            raise ValueError(f"cache_bytes is {size!r}; expected a whole number, 0 or more")

    def for_model(self, model: Model) -> Settings:
        """With the warm-up as lists of tokens, and the markers decided.

        "auto" stays as it is, so that a pickle adapts to the machine that opens it.
        """
        has_text = not isinstance(self.warm_up, bool | None)
        markers = model.sentence_markers if self.sentence_markers is None else self.sentence_markers
        tokenizer = self.sentence_tokenizer(model) if has_text else None
        warm_up = warm_up_sentences(self.warm_up, tokenizer)
        return replace(self, device=str(self.device), warm_up=warm_up, sentence_markers=markers)

    def sentence_tokenizer(self, model: Model, pooled: bool = False) -> Tokenizer:
        """Callers line a result for each token up with `str.split`. A `pooled` one frees us."""
        return choose_tokenizer(
            self.tokenizer, self.language, model.tokenizer, model.language, pooled
        )

    def text_tokenizer(self, model: Model) -> Tokenizer:
        """For running text, whose sentences are found with the help of spaCy's abbreviations."""
        if self.tokenizer is None and model.tokenizer in (None, "whitespace", "words"):
            return make_tokenizer("spacy", self.language)
        return self.sentence_tokenizer(model, pooled=True)

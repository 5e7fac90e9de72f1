"""The whole biLM as a module, and the choice of how each call runs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from elmo_fast.backends.arrays import Array
from elmo_fast.backends.choice import check_settings
from elmo_fast.checkpoints.bilm_tf_options import options_from_config
from elmo_fast.compat.modules.character_encoder import _ElmoCharacterEncoder
from elmo_fast.compat.modules.characters import token_lists
from elmo_fast.compat.modules.lstm import ElmoLstm
from elmo_fast.compat.modules.parameters import (
    OptionsFile,
    WeightFile,
    gather,
    is_plain,
    parameter,
    read_model,
)
from elmo_fast.compat.modules.recording import RecordingModule
from elmo_fast.compat.runtime import differentiable, frozen
from elmo_fast.compat.runtime.eager import eager, exporting, warn
from elmo_fast.compat.runtime.engines import Engines
from elmo_fast.compat.runtime.fork import avoid_lost_threads
from elmo_fast.compat.runtime.ids import CACHED_WORDS, read_words
from elmo_fast.compat.runtime.markers import record_markers
from elmo_fast.engine import Engine, Sentences
from elmo_fast.errors import BackendError, ModelError
from elmo_fast.model.vocabulary import ByteVocabulary
from elmo_fast.model.weights import CHAR_TABLE, Weights


class _ElmoBiLm(RecordingModule):
    """Every layer's activations, sentence markers included. `Elmo` describes the arguments.

    The inner modules are "plain" while nobody has hooked, replaced or reconfigured them. We then
    call none of them, and pass their weights to `runtime.frozen`, or to `runtime.differentiable` if
    they need gradients. Otherwise, and for an export, each inner module is called in turn.
    """

    def __init__(
        self,
        options_file: OptionsFile,
        weight_file: WeightFile,
        requires_grad: bool = False,
        vocab_to_cache: Sequence[str] | None = None,
        *,
        stateful: bool = True,
        backend: str = "auto",
        compute_type: str = "auto",
    ) -> None:
        super().__init__()
        check_settings(backend, "cpu", compute_type)
        model = read_model(options_file, weight_file)
        if not model.sentence_markers:
            raise ModelError(
                "AllenNLP's classes add <S> and </S>, which this model's own program did not, so "
                "the vectors would differ. Use Encoder, or 'original' in place of Google's module"
            )
        self._config = model.config
        self._engines = Engines(backend, compute_type, model.config)
        self._requires_grad = requires_grad
        self.num_layers = model.config.num_layers

        # In AllenNLP's order, on which a saved optimizer depends.
        self._token_embedder = _ElmoCharacterEncoder(None, model, requires_grad)
        self._word_embedding: nn.Embedding | None = None
        if vocab_to_cache:
            self.create_cached_cnn_embeddings(vocab_to_cache)
        self._elmo_lstm = ElmoLstm.from_model(model, requires_grad, stateful)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_config" not in state:  # pickled by AllenNLP
            self._config = (self._encoder() or self._elmo_lstm)._config  # noqa: SLF001
            self._engines = Engines("auto", "auto")
        self._engines = Engines(self._engines.backend, self._engines.compute_type, self._config)
        if self._word_embedding is not None and "_bos_embedding" not in state:
            self._store_markers()  # release 0.1.0 kept none

    def settings_to_record(self) -> dict[str, Any]:
        options, lstm = options_from_config(self._config), self._elmo_lstm
        if isinstance(lstm, ElmoLstm):
            options["lstm"] |= lstm.clips()
        return {"options": options, "stateful": bool(getattr(lstm, "stateful", True))}

    def get_output_dim(self) -> int:
        return self._config.dim

    def refresh(self) -> None:
        """Drop the packed weights and the cached tokens. No change of weights needs this."""
        self._engines.clear()

    @property
    def backend(self) -> str:
        """The back end that a call made now would use."""
        engine = self.current_engine()
        return "torch" if engine is None else engine.backend.name

    @property
    def compute_type(self) -> str:
        """The compute type that a call made now would use."""
        engine = self.current_engine()
        if engine is not None:
            return engine.backend.compute_type
        weight = next(self.parameters())
        cast = torch.is_autocast_enabled(weight.device.type) and weight.dtype != torch.float64
        dtype = torch.get_autocast_dtype(weight.device.type) if cast else weight.dtype
        return str(dtype).removeprefix("torch.")

    def create_cached_cnn_embeddings(self, tokens: Sequence[str]) -> None:
        """Store these tokens' vectors, for `word_inputs` to index. Index 0 is padding."""
        [tokens] = token_lists([tokens])
        table = self._encode_without_gradient(tokens)
        table[:1] = 0
        embedding = nn.Embedding.from_pretrained(table, padding_idx=0)
        embedding.weight = parameter(table, self._requires_grad)
        self._word_embedding = embedding.to(table.device)
        self._store_markers()

    def _store_markers(self) -> None:
        """Keep the vectors of `<S>` and `</S>`: some programs then delete `_token_embedder`."""
        with torch.inference_mode(False):
            markers = self._encode_without_gradient(ByteVocabulary().markers)
            self._bos_embedding, self._eos_embedding = markers.unbind()

    def _encode_without_gradient(self, tokens: Sequence[str]) -> Tensor:
        characters = ByteVocabulary(self._config.token_width).ids(tokens).characters
        device = self._token_embedder._char_embedding_weights.device
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return self._token_embedder.encode_characters(characters)

    def forward(
        self, inputs: Tensor, word_inputs: Tensor | None = None, *, padded: bool = True
    ) -> dict[str, Any]:
        """(batch, steps, 50) ids to `activations`, each (batch, steps + 2, dim), and `mask`.

        Unless `padded`, the engine's activations stay (tokens, dim): the rows that `mask` picks.
        """
        if self._word_embedding is None:
            word_inputs = None
        elif word_inputs is None and isinstance(inputs, Tensor) and inputs.dim() == 2:
            raise ValueError(
                f"inputs has shape {tuple(inputs.shape)}; expected character ids, as batch_to_ids "
                "gives. Ids into vocab_to_cache go in word_inputs"
            )
        if exporting():
            activations, mask = self._call_parts(inputs, word_inputs)
        elif torch.compiler.is_dynamo_compiling() and self._has_plain_parts():
            activations, mask = self._call_custom_op(inputs, word_inputs)
        else:
            activations, mask = self._run(inputs, word_inputs, padded)
        return {"activations": activations, "mask": mask}

    @eager
    def _run(
        self, inputs: Tensor, word_inputs: Tensor | None, padded: bool
    ) -> tuple[list[Tensor], Tensor]:
        words = None
        if word_inputs is not None and self._word_embedding is not None:
            characters = None if self._encoder() is None else inputs
            words = read_words(word_inputs, self._word_embedding.num_embeddings, characters)
        if (weights := self._plain_weights()) is None:
            return self._call_parts(inputs, None if words is None else word_inputs)

        lstm, like = self._elmo_lstm, weights[CHAR_TABLE]
        rows = len(inputs if words is None else words)
        if (engine := self._engine_for(weights)) is None:
            state = lstm.start_state(rows, like.device, like.dtype)
            activations, mask = differentiable.run_bilm(self._config, weights, inputs, words, state)
        else:
            start = lstm.start_state(rows, engine.backend.device, torch.float32)
            activations, mask, state = frozen.run_bilm(
                engine, weights, inputs, words, start, padded
            )
        lstm.store_state(state)
        return activations, mask

    def _call_custom_op(
        self, inputs: Tensor, word_inputs: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        from elmo_fast.compat.runtime import custom_op  # late, as only compiled models need it

        lstm, weights = self._elmo_lstm, self._weights()
        activations, mask, lstm._states = custom_op.run_bilm(
            self._engines,
            self._config,
            weights,
            inputs,
            word_inputs,
            lstm.stored_state(),
            lstm.stateful,
            self._suits_engine(weights),
        )
        return activations, mask

    def _call_parts(
        self, inputs: Tensor, word_inputs: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        encoder = self._encoder()
        if word_inputs is not None and self._word_embedding is not None:
            if isinstance(encoder, _ElmoCharacterEncoder):
                markers = encoder.encode_markers()
            else:
                markers = torch.stack([self._bos_embedding, self._eos_embedding])
            words = self._word_embedding(word_inputs.long())
            tokens, mask = record_markers(words, word_inputs > 0, markers.detach().to(words))
        elif encoder is None:
            raise ValueError("_token_embedder was deleted, so a call needs word_inputs")
        else:
            embedded = encoder(inputs)
            tokens, mask = embedded["token_embedding"], embedded["mask"]
        return differentiable.all_layers(tokens, mask, self._elmo_lstm(tokens, mask)), mask

    def run_carrying(self, engine: Engine, sentences: Sentences) -> Array:
        """(layers, tokens, dim) for sentences that have their markers. Carries the state."""
        lstm = self._elmo_lstm
        start = lstm.start_state(len(sentences.lengths), engine.backend.device, torch.float32)
        layers, final = frozen.run_sentences(engine, sentences, start)
        lstm.store_state(final)
        return layers

    def current_engine(self) -> Engine | None:
        """The engine for the weights as they are now, or None where PyTorch has to run."""
        avoid_lost_threads()
        weights = self._plain_weights()
        return None if weights is None else self._engine_for(weights)

    def _engine_for(self, weights: Weights) -> Engine | None:
        if self._suits_engine(weights):
            return self._engines.current(weights, check=not getattr(self, "_is_replica", False))
        self.refresh()  # an optimizer will probably change the weights, so free the packed ones
        return None

    def _suits_engine(self, weights: Weights) -> bool:
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in weights.values()):
            return False
        if any(weight.dtype == torch.float64 for weight in weights.values()):
            self._refuse_if_back_end_is_named("float64 weights")
            return False
        return True

    def _plain_weights(self) -> Weights | None:
        """The weights by name, or None if the inner modules have to be called."""
        if self._has_plain_parts():
            return self._weights()
        self._refuse_if_back_end_is_named(
            "hooks, recurrent dropout, or a changed part or layer of _token_embedder or _elmo_lstm"
        )
        if any(type(m).__module__.startswith("torch.ao.nn.quantized") for m in self.modules()):
            warn(
                "ELMo's quantised layers run one by one in PyTorch. For the fast int8 kernels, "
                "give it compute_type='int8' and quantise only your own layers"
            )
        return None

    def _weights(self) -> Weights:
        cached = () if self._word_embedding is None else (CACHED_WORDS,)
        return gather(self, (*self._engines.weight_names, *cached))

    def _encoder(self) -> Any:
        return getattr(self, "_token_embedder", None)

    def _has_plain_parts(self) -> bool:
        """Whether the weights alone say what a call computes, with no hook or changed layer."""
        encoder, words, lstm = self._encoder(), self._word_embedding, self._elmo_lstm
        return (
            is_plain(encoder, _ElmoCharacterEncoder)
            and encoder.has_plain_layers()
            and (words is None or is_plain(words, nn.Embedding))
            and is_plain(lstm, ElmoLstm)
            and lstm.is_standard(self._config)
        )

    def _refuse_if_back_end_is_named(self, cause: str) -> None:
        if self._engines.backend not in ("auto", "torch"):
            raise BackendError(f"the {self._engines.backend} back end cannot run {cause}")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "_ElmoBiLm":
        """After a move, the old device's memory is freed at once and not at the next call."""
        before = [(weight.device, weight.dtype) for weight in self.parameters()]
        super()._apply(fn, recurse)
        if before != [(weight.device, weight.dtype) for weight in self.parameters()]:
            self.refresh()
        return self

    def _replicate_for_data_parallel(self) -> nn.Module:
        """A replica gets new copies of the weights at each call. It need not pack them again."""
        if self._has_plain_parts():
            self._engines.clear_if_stale(self._weights())
        return super()._replicate_for_data_parallel()

"""`Elmo` and `ElmoTokenEmbedder`: a biLM under learned mixes of its layers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmo_fast.checkpoints import allennlp
from elmo_fast.checkpoints.allennlp_settings import BILM_IN_ELMO
from elmo_fast.compat.modules.bilm import _ElmoBiLm
from elmo_fast.compat.modules.characters import batch_to_ids, token_lists
from elmo_fast.compat.modules.parameters import (
    DEFAULT_OPTIONS_FILE,
    DEFAULT_WEIGHT_FILE,
    OptionsFile,
    WeightFile,
    is_plain,
)
from elmo_fast.compat.modules.recording import RecordingModule
from elmo_fast.compat.modules.scalar_mix import ScalarMix
from elmo_fast.compat.runtime.eager import warn
from elmo_fast.sources import local_path


class Elmo(RecordingModule):
    """AllenNLP's `Elmo`. Each row of a batch starts from the state that this row last left.

    Args:
        options_file, weight_file: bilm-tf's files, as paths or URLs. Where `options_file` is None,
            `weight_file` is any model that `Encoder` takes, such as "original" or a folder.
        num_output_representations: how many mixes to learn.
        requires_grad: train the biLM too. Calls that need its gradients run in PyTorch.
        do_layer_norm: normalise each layer before mixing.
        dropout: applied to each mix.
        vocab_to_cache: tokens whose vectors are stored, for `word_inputs` to index.
        keep_sentence_boundaries: keep the two markers' positions in the output.
        scalar_mix_parameters: fixes the mixes at the softmax of these.
        module: a biLM to use in place of the two files.
        stateful: False starts every call from zero state.
        backend: "auto", "gpu", "cpu" or "torch".
        compute_type: "auto" is float32, unless autocast or the parameters' type asks for less.
    """

    def __init__(
        self,
        options_file: OptionsFile,
        weight_file: WeightFile,
        num_output_representations: int,
        requires_grad: bool = False,
        do_layer_norm: bool = False,
        dropout: float = 0.5,
        vocab_to_cache: Sequence[str] | None = None,
        keep_sentence_boundaries: bool = False,
        scalar_mix_parameters: Sequence[float] | None = None,
        module: nn.Module | None = None,
        *,
        stateful: bool = True,
        backend: str = "auto",
        compute_type: str = "auto",
    ) -> None:
        super().__init__()
        if num_output_representations < 1:
            raise ValueError(
                f"num_output_representations is {num_output_representations}; expected 1 or more"
            )
        if module is None:
            module = _ElmoBiLm(
                options_file,
                weight_file,
                requires_grad,
                vocab_to_cache,
                stateful=stateful,
                backend=backend,
                compute_type=compute_type,
            )
        elif options_file is not None or weight_file is not None:
            raise ValueError("give either a module, or options_file and weight_file; not both")
        elif (stateful, backend, compute_type) != (True, "auto", "auto"):
            raise ValueError("with a module, give stateful, backend and compute_type to the module")
        self._elmo_lstm: Any = module
        self._has_cached_vocab = vocab_to_cache is not None
        self._keep_sentence_boundaries = keep_sentence_boundaries
        self._dropout = nn.Dropout(dropout)
        self._mix_names = [f"scalar_mix_{k}" for k in range(num_output_representations)]
        layers: Any = module.num_layers
        learned = scalar_mix_parameters is None
        for name in self._mix_names:
            self.add_module(name, ScalarMix(layers, do_layer_norm, scalar_mix_parameters, learned))

    @classmethod
    def from_state_dict(
        cls,
        state_dict: Mapping[str, Any] | str | os.PathLike[str],
        options: allennlp.Options = None,
        *,
        prefix: str = "",
        **arguments: Any,
    ) -> "Elmo":
        """The `Elmo` inside any model's state dict, `weights.th` or `model.tar.gz`, with its mixes.

        `options` is bilm-tf's options, as a file or a dict. `prefix` picks one of several biLMs.
        The other arguments are the constructor's. A setting that changes the numbers must be given
        if the checkpoint does not record it.
        """
        if isinstance(state_dict, Mapping):
            checkpoint = allennlp.Checkpoint.of(state_dict, "the state dict")
        elif isinstance(state_dict, str | os.PathLike):
            checkpoint = allennlp.Checkpoint.read(local_path(state_dict))
        else:
            raise TypeError(f"got a {type(state_dict).__name__}; pass its state_dict(), or a path")
        if isinstance(options, str | os.PathLike):
            options = local_path(options)
        place, settings = checkpoint.find_bilm(prefix), checkpoint.settings
        owner, model = place.removesuffix(BILM_IN_ELMO), checkpoint.model(place, options)
        mixes, words = checkpoint.count_mixes(owner), checkpoint.count_cached_words(place)
        found = settings.elmo_arguments(place, arguments)
        found["num_output_representations"] = mixes or 1
        if words:
            found["vocab_to_cache"] = [""] * words  # a place for the stored table
        elmo = cls(None, model, **found | arguments)

        for number, mix in enumerate(elmo._scalar_mixes[:mixes]):
            if "do_layer_norm" not in arguments:
                mix.do_layer_norm = settings.required_layer_norm(owner, number)
            if arguments.get("scalar_mix_parameters") is None:
                checkpoint.load_into(mix, f"{owner}scalar_mix_{number}.")
        if words and "vocab_to_cache" not in arguments:
            checkpoint.load_into(elmo._elmo_lstm._word_embedding, place + allennlp.CACHED_WORDS)
        return elmo

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_mix_names" not in state:  # pickled by AllenNLP
            self._mix_names = [f"scalar_mix_{k}" for k in range(len(state["_scalar_mixes"]))]

    def settings_to_record(self) -> dict[str, Any]:
        dropout = getattr(self._dropout, "p", None)  # a user may have replaced the module
        return {
            "keep_sentence_boundaries": bool(self._keep_sentence_boundaries),
            "dropout": None if dropout is None else float(dropout),
        }

    @property
    def _scalar_mixes(self) -> list[ScalarMix]:
        return [getattr(self, name) for name in self._mix_names]

    @property
    def backend(self) -> str:
        """The back end that a call made now would use."""
        return getattr(self._elmo_lstm, "backend", "torch")

    @property
    def compute_type(self) -> str:
        """The compute type that a call made now would use."""
        return getattr(self._elmo_lstm, "compute_type", "auto")

    def get_output_dim(self) -> int:
        return self._elmo_lstm.get_output_dim()

    def refresh(self) -> None:
        """Drop the packed weights and the cached tokens. No change of weights needs this."""
        for module in self.modules():
            if isinstance(module, _ElmoBiLm):
                module.refresh()

    @torch.no_grad()
    def warm_up_exports(self, sentences: Iterable[Sequence[str]]) -> None:
        """Make later exports start each row from the state after these sentences, not from zero.

        The sentences are read now, one after another. The module's own state stays as it is.
        """
        lstm = self._elmo_lstm._elmo_lstm
        own = lstm._states, lstm.stateful
        lstm._states, lstm.stateful = None, True
        try:
            for sentence in token_lists(sentences):
                self._elmo_lstm(batch_to_ids([sentence]))
            lstm.export_states = lstm._states
        finally:
            lstm._states, lstm.stateful = own

    def forward(self, inputs: Tensor, word_inputs: Tensor | None = None) -> dict[str, Any]:
        """(..., steps, 50) ids to `elmo_representations`, each (..., steps, dim), and `mask`."""
        if not isinstance(inputs, Tensor):
            beside = "" if word_inputs is None else ", or word_inputs in both places"
            raise TypeError(
                f"inputs is a {type(inputs).__name__}; pass batch_to_ids(sentences){beside}"
            )
        if word_inputs is not None and not self._has_cached_vocab:
            warn("word_inputs is ignored, as there is no vocab_to_cache")
            word_inputs = None
        leading = inputs.shape[:-2]
        if word_inputs is not None and word_inputs.dim() > 2:
            leading, word_inputs = word_inputs.shape[:-1], word_inputs.flatten(0, -2)
        inputs = inputs.flatten(0, -3) if inputs.dim() > 3 else inputs
        if self._needs_padded_layers():
            output = self._elmo_lstm(inputs, word_inputs)
        else:
            output = self._elmo_lstm(inputs, word_inputs, padded=False)
        layers, marked = output["activations"], output["mask"]

        def restored(tensor: Tensor) -> Tensor:
            return tensor.unflatten(0, leading) if len(leading) > 1 else tensor

        representations = []
        for mix in self._scalar_mixes:
            if layers[0].dim() == 2:
                mixed, mask = _padded_tokens(mix(layers, marked.new_ones(len(layers[0]))), marked)
            elif self._keep_sentence_boundaries:
                mixed, mask = mix(layers, marked), marked
            else:
                mixed, mask = remove_sentence_boundaries(mix(layers, marked), marked)
            representations.append(restored(self._dropout(mixed)))
        return {"elmo_representations": representations, "mask": restored(mask)}

    def _needs_padded_layers(self) -> bool:
        """Most of a batch is often padding, so we pad only the mixes unless somebody could tell."""
        return (
            torch.compiler.is_compiling()
            or self._keep_sentence_boundaries  # layer norm then shows in the padding
            or not is_plain(self._elmo_lstm, _ElmoBiLm)
            or not all(is_plain(mix, ScalarMix) for mix in self._scalar_mixes)
        )


class ElmoTokenEmbedder(nn.Module):
    """An `Elmo` with one mix, then a linear layer if `projection_dim` is given."""

    def __init__(
        self,
        options_file: OptionsFile = DEFAULT_OPTIONS_FILE,
        weight_file: WeightFile = DEFAULT_WEIGHT_FILE,
        do_layer_norm: bool = False,
        dropout: float = 0.5,
        requires_grad: bool = False,
        projection_dim: int | None = None,
        vocab_to_cache: Sequence[str] | None = None,
        scalar_mix_parameters: Sequence[float] | None = None,
        *,
        stateful: bool = True,
        backend: str = "auto",
        compute_type: str = "auto",
    ) -> None:
        super().__init__()
        self._elmo = Elmo(
            options_file,
            weight_file,
            1,
            requires_grad,
            do_layer_norm,
            dropout,
            vocab_to_cache,
            scalar_mix_parameters=scalar_mix_parameters,
            stateful=stateful,
            backend=backend,
            compute_type=compute_type,
        )
        width = self._elmo.get_output_dim()
        self.output_dim = projection_dim or width
        with torch.inference_mode(False):
            self._projection = nn.Linear(width, projection_dim) if projection_dim else None

    def get_output_dim(self) -> int:
        return self.output_dim

    def forward(self, elmo_tokens: Tensor, word_inputs: Tensor | None = None) -> Tensor:
        [vectors] = self._elmo(elmo_tokens, word_inputs)["elmo_representations"]
        return vectors if self._projection is None else self._projection(vectors)


def remove_sentence_boundaries(tensor: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, steps, dim) and its mask, without each sentence's first and last position."""
    steps = torch.arange(2, tensor.shape[1], device=tensor.device)
    inner = steps < mask.sum(dim=1, keepdim=True)
    return torch.where(inner[:, :, None], tensor[:, 1:-1], 0), inner


def _padded_tokens(vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """As `remove_sentence_boundaries`, from the (tokens, dim) vectors that `mask` would pick."""
    rows, inner = mask.flatten().cumsum(0).view(mask.shape) - 1, mask[:, 2:].clone()
    return F.embedding(rows[:, 1:-1], vectors).masked_fill_(~inner[:, :, None], 0), inner

"""`Elmo` and `ElmoTokenEmbedder`: a biLM under learned mixes of its layers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from elmo_fast.checkpoints import allennlp
from elmo_fast.compat.modules.bilm import _ElmoBiLm
from elmo_fast.compat.modules.parameters import (
    DEFAULT_OPTIONS_FILE,
    DEFAULT_WEIGHT_FILE,
    OptionsFile,
    WeightFile,
)
from elmo_fast.compat.modules.scalar_mix import ScalarMix
from elmo_fast.compat.runtime.eager import warn
from elmo_fast.sources import local_path


class Elmo(nn.Module):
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
        The other arguments are the constructor's.
        """
        if isinstance(state_dict, Mapping):
            checkpoint = allennlp.Checkpoint.from_state_dict(state_dict)
        elif isinstance(state_dict, str | os.PathLike):
            checkpoint = allennlp.Checkpoint.read(local_path(state_dict))
        else:
            raise TypeError(f"got a {type(state_dict).__name__}; pass its state_dict(), or a path")
        if isinstance(options, str | os.PathLike):
            options = local_path(options)
        place = checkpoint.find_bilm(prefix)
        mixes, words = checkpoint.count_mixes(place), checkpoint.count_cached_words(place)
        found: dict[str, Any] = {"num_output_representations": mixes or 1}
        if words:
            found["vocab_to_cache"] = [""] * words  # a place for the stored table
        found |= checkpoint.elmo_arguments(place)
        elmo = cls(None, checkpoint.model(place, options), **found | arguments)

        trained = elmo._mix_names[:mixes] if arguments.get("scalar_mix_parameters") is None else []
        owner = place.removesuffix(allennlp.BILM_IN_ELMO)
        for name in trained:
            checkpoint.load_into(elmo.get_submodule(name), f"{owner}{name}.")
        if words and "vocab_to_cache" not in arguments:
            checkpoint.load_into(elmo._elmo_lstm._word_embedding, place + allennlp.CACHED_WORDS)
        return elmo

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_mix_names" not in state:  # pickled by AllenNLP
            self._mix_names = [f"scalar_mix_{k}" for k in range(len(state["_scalar_mixes"]))]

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
        """Pack the weights again. Needed only after a write to a few values through `.data`."""
        for module in self.modules():
            if isinstance(module, _ElmoBiLm):
                module.refresh()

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
        output = self._elmo_lstm(inputs.flatten(0, -3) if inputs.dim() > 3 else inputs, word_inputs)

        def restored(tensor: Tensor) -> Tensor:
            return tensor.unflatten(0, leading) if len(leading) > 1 else tensor

        representations = []
        for mix in self._scalar_mixes:
            mixed, mask = mix(output["activations"], output["mask"]), output["mask"]
            if not self._keep_sentence_boundaries:
                mixed, mask = remove_sentence_boundaries(mixed, mask)
            representations.append(restored(self._dropout(mixed)))
        return {"elmo_representations": representations, "mask": restored(mask)}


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

"""The token encoder as a module."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmo_fast.checkpoints.bilm_tf_options import config_from_options, options_from_config
from elmo_fast.compat.modules.parameters import (
    TOKEN_ENCODER,
    OptionsFile,
    WeightFile,
    assign,
    gather,
    is_plain,
    is_plain_linear,
    read_model,
)
from elmo_fast.compat.runtime import differentiable
from elmo_fast.compat.runtime.eager import eager, exporting
from elmo_fast.compat.runtime.ids import read_characters, record_characters
from elmo_fast.compat.runtime.markers import marker_tensor
from elmo_fast.migrations import upgrade_highway
from elmo_fast.model.weights import weight_shapes


class Highway(nn.Module):
    """Each layer is one matrix: the transform, then the gate that keeps the layer's input."""

    def __init__(
        self, input_dim: int, num_layers: int = 1, activation: Callable[[Tensor], Tensor] = F.relu
    ) -> None:
        super().__init__()
        layers = [nn.Linear(input_dim, 2 * input_dim) for _ in range(num_layers)]
        for layer in layers:
            nn.init.ones_(layer.bias[input_dim:])
        self._layers = nn.ModuleList(layers)
        self._activation = activation

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_highway(state, F.relu))

    def is_standard(self, layers: int) -> bool:
        """Whether its layers are still the standard ones, with no hook or change."""
        return (
            self._activation is F.relu
            and len(self._layers) == layers
            and all(map(is_plain_linear, self._layers))
        )

    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self._layers:
            transform, gate = layer(inputs).chunk(2, dim=-1)
            keep = gate.sigmoid()
            inputs = keep * inputs + (1 - keep) * self._activation(transform)
        return inputs


class _ElmoCharacterEncoder(nn.Module):
    """ELMo's context-free token vectors."""

    def __init__(
        self, options_file: OptionsFile, weight_file: WeightFile, requires_grad: bool = False
    ) -> None:
        super().__init__()
        model = read_model(options_file, weight_file)
        self._config = config = model.config
        self._options = options_from_config(config)
        self.output_dim = config.projection_dim
        self.requires_grad = requires_grad

        with torch.device("meta"):  # so that no time goes on drawing random weights
            table = torch.empty(config.char_count, config.char_dim)
            self._char_embedding_weights = nn.Parameter(table)
            for index, (width, channels) in enumerate(config.filters):
                self.add_module(f"char_conv_{index}", nn.Conv1d(config.char_dim, channels, width))
            self._highways = Highway(config.channels, config.highways)
            self._projection = nn.Linear(config.channels, config.projection_dim)
        assign(self, model.weights, TOKEN_ENCODER, requires_grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_config" not in state:  # pickled by AllenNLP
            config = config_from_options("the pickle", self._options)
            self._config = replace(config, char_count=len(self._char_embedding_weights))

    @property
    def _convolutions(self) -> list[nn.Module]:
        return [getattr(self, f"char_conv_{index}") for index in range(len(self._config.filters))]

    def get_output_dim(self) -> int:
        return self.output_dim

    def has_plain_layers(self) -> bool:
        """Whether its layers are still the standard ones, with no hook or change."""
        return (
            all(map(_is_plain_convolution, self._convolutions, self._config.filters))
            and is_plain(self._highways, Highway)
            and self._highways.is_standard(self._config.highways)
            and is_plain_linear(self._projection)
        )

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        """(batch, steps, 50) ids to `token_embedding`, (batch, steps + 2, P), and its `mask`."""
        if not exporting():
            return self._run(inputs)
        characters, mask = record_characters(inputs, self._config)
        return {"mask": mask, "token_embedding": self._call_layers(characters)}

    @eager
    def _run(self, inputs: Tensor) -> dict[str, Tensor]:
        characters, mask = read_characters(inputs, self._config)
        vectors = self.encode_characters(characters)
        return {"mask": torch.from_numpy(mask).to(vectors.device), "token_embedding": vectors}

    def encode_characters(self, characters: np.ndarray) -> Tensor:
        """(..., width) to (..., P)."""
        if not self.has_plain_layers():
            device = self._char_embedding_weights.device
            return self._call_layers(torch.from_numpy(characters).to(device))
        weights = gather(self, weight_shapes(self._config), TOKEN_ENCODER)
        return differentiable.encode_characters(self._config, weights, characters)

    def encode_markers(self) -> Tensor:
        """(2, P): the vectors of `<S>` and `</S>`."""
        device = self._char_embedding_weights.device
        return self._call_layers(marker_tensor(self._config.token_width, device))

    def _call_layers(self, characters: Tensor) -> Tensor:
        """Run the layers on every position, padding and repeats included, as AllenNLP does."""
        table = self._char_embedding_weights
        embedded = F.embedding(characters.flatten(0, -2), table).transpose(1, 2)
        pooled = torch.cat([conv(embedded).amax(dim=2) for conv in self._convolutions], dim=1)
        pooled = pooled.relu() if self._config.activation == "relu" else pooled.tanh()
        vectors = self._projection(self._highways(pooled))
        return vectors.to(table.dtype).unflatten(0, characters.shape[:-1])


def _is_plain_convolution(layer: Any, sizes: tuple[int, int]) -> bool:
    return (
        is_plain(layer, nn.Conv1d)
        and layer.bias is not None
        and (*layer.kernel_size, layer.out_channels) == sizes
        and (layer.stride, layer.dilation, layer.padding, layer.groups) == ((1,), (1,), (0,), 1)
    )

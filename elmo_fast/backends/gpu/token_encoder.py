"""The token encoder's weights on the device, and its kernels in order."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmo_fast.backends.arrays import upload
from elmo_fast.model import weights as names
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast_kernels.char_cnn import char_cnn, pack_filters
from elmo_fast_kernels.highway import highway
from elmo_fast_kernels.linear import linear
from elmo_fast_kernels.tiles import Tile, arranged

_WIDE_LOAD = 16  # Triton reads rows in wide pieces only if their length is a multiple of this


class TokenEncoder:
    def __init__(
        self, config: Config, weights: names.Weights, device: torch.device, dtype: torch.dtype
    ) -> None:
        def placed(name: str, dtype: torch.dtype = dtype) -> Tensor:
            return weights[name].detach().to(device, dtype, copy=True).contiguous()

        self._config, self._device, self._dtype = config, device, dtype
        convolutions = list(map(names.convolution_names, range(len(config.filters))))
        self.filters = pack_filters(
            placed(names.CHAR_TABLE),
            [placed(weight) for weight, _ in convolutions],
            [placed(bias, torch.float32) for _, bias in convolutions],
        )
        self.highways = [
            (arranged(placed(weight)), placed(bias, torch.float32))
            for weight, bias in map(names.highway_names, range(config.highways))
        ]
        spare = (-config.word_dim % _WIDE_LOAD, 0)
        self._words = F.pad(placed(names.WORD_TABLE), spare) if config.word_dim else None
        weight, bias = names.TOKEN_PROJECTION
        padded = arranged(F.pad(placed(weight), spare))
        self.projection = padded[None], placed(bias, torch.float32)[None]

    def __call__(self, ids: TokenIds, tiles: dict[str, Tile], limit: float | None = None) -> Tensor:
        """(tokens, P) float32. With a `limit`, a token that overflows or ends beyond it has NaN."""
        config, count = self._config, len(ids.characters)
        characters = upload(ids.characters.astype(np.int32, copy=False), self._device)
        x, y = (characters.new_empty((count, config.channels), dtype=self._dtype) for _ in range(2))
        char_cnn(characters, self.filters, config.activation, x, tiles["char_cnn"])
        for weight, bias in self.highways:
            highway(x, weight, bias, y, tiles["highway"])
            x, y = y, x
        if self._words is not None and ids.words is not None:
            x = torch.cat([self._words[upload(ids.words, self._device)], x], dim=1)
        vectors = x.new_empty((1, count, config.projection_dim), dtype=torch.float32)
        linear(x[None], *self.projection, vectors, tiles["linear"], limit=limit)
        return vectors[0]

"""The biLM with a softmax on top, which the two directions share."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmo_fast.backends import trainable
from elmo_fast.model import Model
from elmo_fast.model.config import Config
from elmo_fast.model.softmax import UNKNOWN
from elmo_fast.model.vocabulary import ByteVocabulary
from elmo_fast.model.weights import CHAR_TABLE, highway_names, lstm_names, weight_shapes
from elmo_fast.training.batches import Batch
from elmo_fast.training.softmaxes import FullSoftmax, LowRankSoftmax
from elmo_fast.training.start import Start

State = tuple[Tensor, Tensor]  # hidden and cell, as `bilm.run_bilstm` takes them

_TRANSFORM_GATE_BIAS = -2.0
_FORGET_BIAS = 1.0
_ROWS_PER_CLUSTER = 64


class LanguageModel(nn.Module):
    """Reads any token, and predicts the softmax's words. All other tokens count as `<UNK>`.

    Attributes:
        is_unknown: for each token, whether it counts as `<UNK>`.
    """

    def __init__(self, config: Config, dropout: float, tokens: Sequence[str], start: Start) -> None:
        super().__init__()
        self.config = config
        self._dropout = dropout
        self._tokens = tokens
        self._vocabulary = ByteVocabulary(config.token_width)
        first = start.weights or _initial(config)
        self.weights = {
            name: nn.Parameter(first[name].clone(memory_format=torch.contiguous_format))
            for name in weight_shapes(config)
        }
        self._registered = nn.ParameterList(self.weights.values())
        self.softmax = (
            FullSoftmax(start.softmax)
            if start.softmax
            else LowRankSoftmax(start.words, config.projection_dim)
        )
        classes, unknown = {w: n for n, w in enumerate(start.words)}, start.words.index(UNKNOWN)
        self._classes = np.array([classes.get(token, unknown) for token in tokens], np.int64)
        self.is_unknown = self._classes == unknown

    @property
    def device(self) -> torch.device:
        return self.weights[CHAR_TABLE].device

    def zero_state(self, rows: int) -> State:
        shape = self.config.lstm_layers, 2, rows
        return (
            torch.zeros(*shape, self.config.projection_dim, device=self.device),
            torch.zeros(*shape, self.config.cell_dim, device=self.device),
        )

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """The negative log-likelihood of each target, and the state to carry on from."""
        layers, state = self.read(batch, state)
        top = F.dropout(layers[-1], self._dropout, self.training).flatten(0, 1)
        classes = self._classes[batch.targets.ravel()]
        # The CPU's libraries compile a kernel for each new shape, so every cluster is rounded up.
        bounds = self.softmax.bounds
        spare = np.repeat(bounds[:-1], -np.histogram(classes, bounds)[0] % _ROWS_PER_CLUSTER)
        padded = torch.from_numpy(np.concatenate([classes, spare])).to(self.device)
        losses = self.softmax.losses(F.pad(top, (0, 0, 0, len(spare))), padded)
        return losses[: len(classes)].float().view(batch.targets.shape), state

    def read(self, batch: Batch, state: State) -> tuple[list[Tensor], State]:
        """Every layer's vectors, each (2, unroll * rows, P), and the state to carry on from."""
        _, unroll, rows = batch.inputs.shape
        distinct, places = np.unique(batch.inputs.ravel(), return_inverse=True)
        characters = self._vocabulary.ids([self._tokens[n] for n in distinct.tolist()]).characters
        encoded, of_distinct = trainable.encode_tokens(self.config, self.weights, characters)
        vectors = F.embedding(of_distinct[torch.from_numpy(places.reshape(2, -1))], encoded)
        fresh = torch.from_numpy(batch.fresh).to(self.device)[:, None]
        outputs, hidden, cell = trainable.run_bilstm(
            self.config,
            self.weights,
            F.dropout(vectors, self._dropout, self.training and vectors.requires_grad),
            [rows] * unroll,
            *(part.masked_fill(fresh, 0) for part in state),
        )
        return [vectors, *outputs], (hidden.detach().float(), cell.detach().float())

    def freeze_bilm(self, frozen: bool) -> None:
        """A frozen biLM also runs without dropout, as it will when it is used."""
        self._registered.requires_grad_(not frozen)

    def export(self) -> Model:
        weights = {name: value.detach().cpu() for name, value in self.weights.items()}
        return Model(self.config, weights, self._vocabulary, softmax=self.softmax.export())


def _initial(config: Config) -> dict[str, Tensor]:
    weights = {
        name: torch.randn(shape) / math.sqrt(math.prod(shape[1:]))
        if len(shape) > 1
        else torch.zeros(shape)
        for name, shape in weight_shapes(config).items()
    }
    weights[CHAR_TABLE].uniform_(-1, 1)[0] = 0
    for index in range(config.highways):
        # Our gate keeps the input, so its bias is the transform gate's, negated.
        weights[highway_names(index).bias][config.channels :] = -_TRANSFORM_GATE_BIAS
    for layer in range(config.lstm_layers):
        for direction in range(2):
            weights[lstm_names(layer, direction).bias].view(4, -1)[1] = _FORGET_BIAS
    return weights

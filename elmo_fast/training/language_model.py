"""The reference biLM with a softmax on top, which the two directions share."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmo_fast.model import Model, bilm
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import FILLER, ByteVocabulary
from elmo_fast.model.weights import CHAR_TABLE, highway_names, lstm_names, weight_shapes
from elmo_fast.training.batches import Batch
from elmo_fast.training.settings import Settings

State = tuple[Tensor, Tensor]  # hidden and cell, as `bilm.run_bilstm` takes them

_TRANSFORM_GATE_BIAS = -2.0
_FORGET_BIAS = 1.0
_SOFTMAX_CUTOFFS = (500, 1_500, 4_000, 10_000, 40_000, 160_000)
_TOKENS_PER_GROUP = 256
_ROWS_PER_CLUSTER = 64


class LanguageModel(nn.Module):
    """Reads any token, and predicts the commonest. The rest share one class."""

    def __init__(
        self, config: Config, settings: Settings, tokens: Sequence[str], counts: np.ndarray
    ) -> None:
        super().__init__()
        self.config = config
        self._dropout = settings.dropout
        self._tokens = tokens
        self._vocabulary = ByteVocabulary(config.token_width)
        self.weights = {name: nn.Parameter(value) for name, value in _initial(config).items()}
        self._registered = nn.ParameterList(self.weights.values())

        known = np.argsort(-counts, kind="stable")[: settings.vocabulary_size]
        self._classes = np.zeros(len(tokens), np.int64)
        self._classes[known] = 1 + np.arange(len(known))
        self.classes = 1 + len(known)
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(
            config.projection_dim,
            self.classes,
            [cutoff for cutoff in _SOFTMAX_CUTOFFS if cutoff < len(known)] or [len(known)],
            # A narrow model has no width to give up for the rarer clusters.
            div_value=1.4 if config.projection_dim >= 32 else 1.0,
            head_bias=True,
        )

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
        starts = [0, *self.softmax.cutoffs[:-1]]
        sizes = np.histogram(classes, [*starts, self.classes])[0]
        spare = np.repeat(starts, -sizes % _ROWS_PER_CLUSTER)
        padded = torch.from_numpy(np.concatenate([classes, spare])).to(self.device)
        # Adaptive softmax collects its results in the type of its input.
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float
        scores = self.softmax(F.pad(top.to(dtype), (0, 0, 0, len(spare))), padded).output
        return -scores[: len(classes)].float().view(batch.targets.shape), state

    def read(self, batch: Batch, state: State) -> tuple[list[Tensor], State]:
        """Every layer's vectors, each (2, unroll * rows, P), and the state to carry on from."""
        _, unroll, rows = batch.inputs.shape
        vectors = self._token_vectors(batch.inputs.reshape(2, -1))
        fresh = torch.from_numpy(batch.fresh).to(self.device)[:, None]
        outputs, hidden, cell = bilm.run_bilstm(
            self.config,
            self.weights,
            F.dropout(vectors, self._dropout, self.training),
            [rows] * unroll,
            *(part.masked_fill(fresh, 0) for part in state),
        )
        return [vectors, *outputs], (hidden.detach().float(), cell.detach().float())

    def _token_vectors(self, numbers: np.ndarray) -> Tensor:
        """Each distinct token is encoded once, in a group of about its length.

        Filler beyond one whole window of the widest filter changes no maximum, and is cut.
        """
        distinct, places = np.unique(numbers.ravel(), return_inverse=True)
        characters = self._vocabulary.ids([self._tokens[n] for n in distinct.tolist()]).characters
        lengths = (characters != FILLER + 1).sum(axis=1)
        order = np.argsort(-lengths, kind="stable")
        widest = max(width for width, _ in self.config.filters)
        vectors = []
        for start in range(0, len(order), _TOKENS_PER_GROUP):
            # Groups of one size, for the same reason as the softmax's clusters.
            group = np.resize(order[start : start + _TOKENS_PER_GROUP], _TOKENS_PER_GROUP)
            cut = torch.from_numpy(characters[group, : lengths[group[0]] + widest])
            vectors.append(bilm.encode_tokens(self.config, self.weights, cut.to(self.device)))
        rows = torch.from_numpy(np.argsort(order)[places].reshape(numbers.shape))
        table = torch.cat(vectors)
        # In float32, because a common token's gradient is a sum of hundreds of terms.
        return F.embedding(rows.to(self.device), table.float()).to(table.dtype)

    def export(self) -> Model:
        weights = {name: value.detach().cpu() for name, value in self.weights.items()}
        return Model(self.config, weights, self._vocabulary)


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

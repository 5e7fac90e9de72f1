"""A GPU back end against the reference on the CPU, through every kernel and graph that it has.

The check makes up weights of the user's model's shape. Its verdict then holds for any weights of
that shape, and neither dull weights nor chaotic ones can bend it.
"""

from functools import cached_property
from math import lcm, prod

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.base import PackedBatch, State
from elmo_fast.backends.device import DeviceBackend
from elmo_fast.backends.reference import ReferenceBackend
from elmo_fast.backends.tolerances import WORST_VECTOR_BOUNDS
from elmo_fast.errors import BackendError
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import CHAR_TABLE, WORD_TABLE, Weights, lstm_names, weight_shapes

# More than two tiles of rows, and a part of a third.
TOKENS = 301
# The tokens have only so many different vectors, and every sentence goes round them in order, as in
# 5 6 0 1 2. The reference then runs seven rows, however many the back end does.
_CYCLE = 7


class SelfCheck:
    """Each method takes a back end that has these `weights`, and raises `BackendError` if it errs.

    Rows are shuffled for each call, so a result left in memory by the last call cannot pass.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._random = config, np.random.default_rng(0)
        self.weights = self._made_up_weights()
        self._reference = ReferenceBackend.to_check_with(config, self.weights)
        self._vectors = self._uniform(1, _CYCLE, config.projection_dim).repeat(TOKENS // _CYCLE, 1)
        rows = config.lstm_layers, 2, _CYCLE
        hidden = self._uniform(1, *rows, config.projection_dim)
        self._start = State(hidden, self._uniform(6, *rows, config.cell_dim))  # past the usual clip
        # The reference's outputs and state after each step so far.
        self._outputs: list[Tensor] = []
        self._states = [self._start]
        self._small_outputs = torch.empty(0, 0, 0)

    def everything(self, backend: DeviceBackend) -> None:
        self.token_encoder(backend)
        self.pooling(backend)
        for step_rows in backend.batches_to_check():
            self.lstm(backend, step_rows)
        self.nan_is_kept(backend)
        self.small_batches(backend)

    def token_encoder(self, backend: DeviceBackend) -> None:
        ids, vectors = self._tokens
        order = np.roll(np.arange(TOKENS), self._random.integers(TOKENS))
        ids, expected = ids.take(order), vectors[order]
        _compare("token encoder", backend.precision, backend.encode_tokens(ids), expected)
        if backend.may_overflow:
            actual = backend.encode_tokens_in_float32(ids)
            _compare("float32 token encoder", backend.precision, actual, expected)

    def pooling(self, backend: DeviceBackend) -> None:
        # Layers side by side can make a width that Triton compiles another kernel for.
        for width in {self._config.dim, lcm(self._config.dim, 16)}:
            values = self._uniform(1, 2, TOKENS, width) - 2  # a maximum must not start from zero
            placed = backend.arrays.from_tensor(values)
            for lengths in np.array([TOKENS]), np.array([1, 0, 16, *[3] * 83, 35]):
                for how in "mean", "max":
                    expected = self._reference.arrays.pool(values, lengths, how)
                    _compare(
                        "pooling", "float32", backend.arrays.pool(placed, lengths, how), expected
                    )

    def lstm(self, backend: DeviceBackend, step_rows: list[int]) -> None:
        """Every output and every row's final state, in a batch with so many live rows by step."""
        while (step := len(self._outputs)) < len(step_rows):
            batch = _cycles(np.array([step]))
            outputs, state = self._reference.run_lstm(self._vectors, batch, self._states[-1], True)
            assert state is not None
            self._outputs.append(outputs)
            self._states.append(state)

        firsts = self._random.integers(_CYCLE, size=step_rows[0])  # each row's first token
        steps = np.repeat(np.arange(len(step_rows)), step_rows)
        rows = np.concatenate([np.arange(live) for live in step_rows])
        tokens = self._some_copy_of(np.stack([firsts[rows] + steps, firsts[rows] - steps]))
        # There is room for half of the tokens' float16 input products, so both kinds are read.
        products = backend.keep_products(TOKENS // 2 * 16 * self._config.cell_dim)
        place, precision = backend.arrays.from_tensor, backend.precision
        actual, final = backend.run_lstm(
            place(self._vectors),
            PackedBatch(np.array(step_rows, np.int32), tokens, products),
            State(*(place(part[:, :, firsts]) for part in self._start)),
            keep_state=True,
        )
        expected = torch.stack(self._outputs, dim=2)[:, :, steps, firsts[rows]]
        _compare("LSTM", precision, actual, expected)
        assert final is not None
        for part, by_step in zip(final, zip(*self._states, strict=True), strict=True):
            expected = torch.stack(by_step, dim=2)[:, :, np.bincount(rows), firsts]
            _compare("LSTM's final state", precision, part, expected)

    def nan_is_kept(self, backend: DeviceBackend) -> None:
        """An overflow is only found if its NaN reaches the results."""
        arrays, config = backend.arrays, self._config
        vectors = torch.zeros(1, config.projection_dim, device="cpu")
        vectors[0, -1] = torch.nan
        state = State(*(arrays.from_tensor(part[:, :, :1]) for part in self._start))
        batch = PackedBatch(np.ones(1, np.int32), np.zeros((2, 1), np.int32))
        outputs = backend.run_lstm(arrays.from_tensor(vectors), batch, state, False)[0]
        values = arrays.zeros(1, 2, config.dim)
        values[0, 1] = outputs[-1].flatten()
        if not arrays.pool(values, np.array([2]), "max").isnan().all():
            raise BackendError("its LSTM or its pooling failed a check: a NaN was lost")

    def small_batches(self, backend: DeviceBackend) -> None:
        batches, place = backend.small_batches_to_check(), backend.arrays.from_tensor
        start = State(*(part[:, :, :1].contiguous() for part in self._start))
        longest = max((max(lengths) for depth, lengths in batches if depth), default=0)
        if self._small_outputs.shape[2] < longest * _CYCLE:
            batch = _cycles(np.arange(longest))
            self._small_outputs = self._reference.run_lstm(self._vectors, batch, start, False)[0]

        for depth, sizes in batches:
            lengths = np.array(sizes)
            firsts = self._random.integers(_CYCLE, size=len(lengths)).repeat(lengths)
            steps = np.concatenate([np.arange(length) for length in lengths])
            layers = self._vectors[(firsts + steps) % _CYCLE].repeat(1, 1, 2)
            if depth:
                last = lengths.repeat(lengths) - 1
                forward = self._small_outputs[:, 0, steps * _CYCLE + firsts]
                backward = self._small_outputs[
                    :, 1, (last - steps) * _CYCLE + (firsts + last) % _CYCLE
                ]
                layers = torch.cat([layers, torch.cat([forward, backward], dim=2)])
            # One group is the top layer alone, and the other gives each layer its own weight.
            mix = np.array([[0] * depth + [1], np.linspace(0.5, 1.5, depth + 1)], np.float32)
            for groups in [mix] if depth < 16 else [mix[:1], mix[1:]]:  # a mix has a limited size
                tokens = self._some_copy_of(firsts + steps)
                state = State(*map(place, start))
                actual = backend.run_small(place(self._vectors), tokens, lengths, state, groups)
                expected = (torch.from_numpy(groups)[:, :, None, None] * layers).sum(1)
                if actual is not None:
                    _compare("small batch", backend.precision, actual, expected)

    @cached_property
    def _tokens(self) -> tuple[TokenIds, Tensor]:
        """Tokens from short to full, each ending in a run of one id, and their vectors."""
        config, random = self._config, self._random
        characters = random.integers(config.char_count, size=(TOKENS, config.token_width))
        lengths = np.geomspace(1, config.token_width, TOKENS).round()
        characters[np.arange(config.token_width) >= lengths[:, None]] = config.char_count - 1
        words = random.integers(config.word_count, size=TOKENS) if config.word_count else None
        ids = TokenIds(characters.astype(np.int32), words if words is None else words.astype("i4"))
        return ids, self._reference.encode_tokens(ids)

    def _some_copy_of(self, tokens: np.ndarray) -> np.ndarray:
        copies = self._random.integers(TOKENS // _CYCLE, size=tokens.shape)
        return (tokens % _CYCLE + _CYCLE * copies).astype(np.int32)

    def _uniform(self, bound: float, *shape: int) -> Tensor:
        return torch.from_numpy(self._random.random(shape, np.float32)).sub_(0.5).mul_(2 * bound)

    def _made_up_weights(self) -> Weights:
        """They keep values near 1, and let the LSTM forget rounding errors, not amplify them."""
        weights = {}
        for name, shape in weight_shapes(self._config).items():
            is_product = len(shape) > 1 and name not in (CHAR_TABLE, WORD_TABLE)
            weights[name] = self._uniform((3 / prod(shape[1:])) ** 0.5 if is_product else 1, *shape)
        for layer in range(self._config.lstm_layers):
            for direction in range(2):
                names = lstm_names(layer, direction)
                weights[names.recurrent] *= 0.3
                weights[names.projection][15::16] *= 8  # these outputs reach the usual clip
        return weights


def _cycles(steps: np.ndarray) -> PackedBatch:
    """These steps of seven rows. Row r starts at token r, and goes up forward and down backward."""
    firsts = np.arange(_CYCLE)
    tokens = np.stack([firsts + steps[:, None], firsts - steps[:, None]]).reshape(2, -1) % _CYCLE
    return PackedBatch(np.full(len(steps), _CYCLE, np.int32), tokens.astype(np.int32))


def _compare(part: str, precision: str, actual: Tensor, expected: Tensor) -> None:
    sizes = expected.norm(dim=-1)
    # A vector that happens to be near zero is measured against the usual size.
    errors = (actual.cpu() - expected).norm(dim=-1) / sizes.clamp(min=float(sizes.mean()) + 1e-6)
    error, bound = float(errors.max()), WORST_VECTOR_BOUNDS[precision]
    if not error <= bound:
        raise BackendError(
            f"its {part} failed a check against the reference "
            f"(relative error {error:.2g}, above {bound:g})"
        )

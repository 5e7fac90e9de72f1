"""The shape and the settings of a biLM."""

import math
from dataclasses import dataclass, replace

from elmo_fast.errors import ModelError

ACTIVATIONS = ("relu", "tanh")

# (least, most) for each size. They stop an absurd config before anything is allocated.
_SIZE_LIMITS = {
    "projection_dim": (1, 16_384),
    "cell_dim": (1, 65_536),
    "lstm_layers": (1, 64),
    "highways": (0, 64),
    "char_dim": (1, 4_096),
    "char_count": (1, 2_000_000),
    "token_width": (3, 1_024),
    "word_count": (0, 50_000_000),
    "word_dim": (0, 4_096),
}
_MAX_FILTERS = 64
_MAX_CHANNELS = 16_384


@dataclass(frozen=True)
class Config:
    """The defaults are the released `original` model's."""

    projection_dim: int = 512
    cell_dim: int = 4096
    lstm_layers: int = 2
    residual: bool = True
    cell_clip: float | None = 3.0
    projection_clip: float | None = 3.0

    # (width, channels) of each convolution
    filters: tuple[tuple[int, int], ...] = (
        (1, 32),
        (2, 32),
        (3, 64),
        (4, 128),
        (5, 256),
        (6, 512),
        (7, 1024),
    )
    activation: str = "relu"
    highways: int = 2
    char_dim: int = 16
    char_count: int = 262
    token_width: int = 50

    # An optional word vector, placed before the highway output at the projection's input.
    word_count: int = 0
    word_dim: int = 0

    def __post_init__(self) -> None:
        for name, (least, most) in _SIZE_LIMITS.items():
            _check_size(name, getattr(self, name), least, most)
        _check_size("the number of filters", len(self.filters), 1, _MAX_FILTERS)
        for width, channels in self.filters:
            _check_size("a filter's width", width, 1, self.token_width)
            _check_size("a filter's channels", channels, 1, _MAX_CHANNELS)
        if self.activation not in ACTIVATIONS:
            raise ModelError(f"activation is {self.activation!r}; expected 'relu' or 'tanh'")
        for name in ("cell_clip", "projection_clip"):
            clip = getattr(self, name)
            if clip is not None and not (isinstance(clip, int | float) and 0 < clip < math.inf):
                raise ModelError(f"{name} is {clip!r}; expected a positive number, or none")
        if bool(self.word_count) != bool(self.word_dim):
            raise ModelError("word_count and word_dim must both be zero, or neither")

    @property
    def channels(self) -> int:
        """The width of the pooled convolutions, and so of the highway layers."""
        return sum(channels for _, channels in self.filters)

    @property
    def dim(self) -> int:
        return 2 * self.projection_dim

    @property
    def num_layers(self) -> int:
        """The output layers: the token layer, then one for each LSTM layer."""
        return self.lstm_layers + 1


def _check_size(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ModelError(f"{name} is {value!r}; expected a whole number from {least} to {most:,}")


RELEASED_SIZES = {
    "small": replace(Config(), projection_dim=128, cell_dim=1024, highways=1),
    "medium": replace(Config(), projection_dim=256, cell_dim=2048, highways=1),
    "original": Config(),
}

"""What a training run is asked to do."""

from dataclasses import dataclass, replace

from elmo_fast.model.config import RELEASED_SIZES, Config

DEFAULT_PASSES = 10
DEFAULT_CHECKPOINT_EVERY = 500
# A trained model needs less, and soon learns a small corpus by heart.
CONTINUED_PASSES = 3
FINE_TUNING_RATE = 0.001
SOFTMAX_RATE = 0.004  # while the biLM is frozen
MOST_SOFTMAX_STEPS = 2_000
SIZES = {
    "demo": replace(
        Config(),
        projection_dim=128,
        cell_dim=320,
        filters=((1, 32), (2, 32), (3, 64), (4, 96), (5, 96), (6, 64)),
        highways=1,
    ),
    **RELEASED_SIZES,
}


@dataclass(frozen=True)
class Settings:
    """A resumed run may change the learning rate, and nothing else here."""

    batch_size: int = 128
    unroll: int = 20
    learning_rate: float = 0.002
    dropout: float = 0.1
    vocabulary_size: int = 50_000
    seed: int = 0
    freeze: bool = False  # only the softmax ever trains
    # The steps in which the softmax first trains alone. None means one pass, if it is a new one.
    softmax_steps: int | None = None


class TrainingError(ValueError):
    """Training cannot start, or cannot go on."""

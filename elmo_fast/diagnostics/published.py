"""Figures that AllenNLP's users published for the released `original` weights.

They are from reports 2722 and 2371 at github.com/allenai/allennlp.
"""

from collections.abc import Callable
from typing import NamedTuple

from elmo_fast.encoder import Encoder

_BREAKFAST, _CURRENCY = "I ate a carrot for breakfast", "1 mxn to usd"


class Figure(NamedTuple):
    label: str
    value: float
    tolerance: float


# Each sum has 4,096 terms, and was published to four decimals.
FIGURES = (
    Figure(f'"{_BREAKFAST}", layer 2, token 0, value 0', -3.263432, 1e-4),
    Figure(f'"{_BREAKFAST}", layer 2, token 0, value 1', -0.9447762, 1e-4),
    Figure(f'"{_BREAKFAST}", layer 2, token 0, value 2', -0.31986535, 1e-4),
    Figure(f'"{_CURRENCY}", sum of the default mix', -35.2547, 5e-3),
    Figure(f'"{_CURRENCY}", the same on a second call', -32.5144, 5e-3),
)


def compute_figures(create_encoder: Callable[..., Encoder]) -> list[float]:
    """A model's own values for `FIGURES`. `create_encoder` takes the keyword `warm_up`."""

    def mix_sum(encoder: Encoder) -> float:
        return float(encoder.embed(_CURRENCY, "average").sum(dtype="float64"))

    encoder = create_encoder(warm_up=None)
    values = [*encoder.embed(_BREAKFAST, 2)[0, :3].tolist(), mix_sum(encoder)]
    del encoder  # or two would be held at once
    # AllenNLP's second call starts from the state that its first one left.
    return [*values, mix_sum(create_encoder(warm_up=[_CURRENCY]))]

"""`LanguageModel.score` with as many words as the original's softmax has: its rate and its memory.

The weights are seeded. Memory is the peak from loading to the last score, above that after imports.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks import rounds
from benchmarks.cache import scratch_folder
from benchmarks.expected import WrongResultError
from benchmarks.jobs.softmax import score
from benchmarks.options import positive
from benchmarks.seeded import seeded_model
from benchmarks.workload import SIZES, Text, add_workload_options, first_tokens, load_text
from elmo_fast import Encoder
from elmo_fast.checkpoints import native
from elmo_fast.model import Model
from elmo_fast.model.softmax import SPECIAL_WORDS, Softmax, log_probabilities

ORIGINAL_WORDS = 793_471
BOUND = 1e-4
_CHECKED_TOKENS = 8


def with_softmax(model: Model, count: int, text: Text) -> Model:
    seen = dict.fromkeys([*SPECIAL_WORDS, *(token for tokens in text for token in tokens)])
    words = [*seen, *(f"<word {number}>" for number in range(count))][:count]
    generator, width = torch.Generator().manual_seed(0), model.config.projection_dim
    weight = torch.randn(count, width, generator=generator).mul_(width**-0.5)
    return replace(model, softmax=Softmax(words, weight, torch.randn(count, generator=generator)))


def check(softmax: Softmax, tokens: list[str], top: np.ndarray, scores: np.ndarray) -> float:
    """The first forward scores, against the whole softmax in float64."""
    targets = tokens[1 : 1 + _CHECKED_TOKENS]
    forward = torch.from_numpy(top[: len(targets)]).chunk(2, dim=1)[0].double()
    words = [softmax.words.index(token) for token in targets]
    expected = log_probabilities(softmax, forward)[range(len(words)), words].numpy()
    difference = float(np.abs(scores[0, 1 : 1 + len(words)] - expected).max())
    if not difference <= BOUND:
        raise WrongResultError(f"the scores are {difference:.2g} from float64's, above {BOUND:g}")
    return difference


def main(argv: Sequence[str]) -> None:
    parser = rounds.parser_with_rounds("softmax", __doc__, rounds=1)
    add_workload_options(parser)
    add = parser.add_argument
    add("--words", type=positive, default=ORIGINAL_WORDS, help="default: %(default)s")
    add("--tokens", type=positive, default=9000, help="of the text (default: %(default)s)")
    options = parser.parse_args(argv)

    text = list(first_tokens(load_text(options.text), options.tokens))
    model = with_softmax(seeded_model(SIZES[options.size]), options.words, text)
    assert model.softmax is not None
    longest = max(text, key=len)
    [top] = Encoder(model, backend="cpu").embed([longest], "top")
    weights = sum(weight.nbytes for weight in (*model.weights.values(), model.softmax.weight))
    with scratch_folder() as folder:
        native.save(model, folder / "model.safetensors")
        case = rounds.Case(
            f"{options.words:,} words, {weights / 1e6:,.0f} MB of weights",
            partial(score, folder / "model.safetensors", text),
            partial(check, model.softmax, longest, top),
        )
        rounds.run([case], options)

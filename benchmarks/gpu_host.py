"""How fast the real `gpu` back end's host code could feed an H100. No GPU is needed.

It times `Encoder.encode` from an empty cache, at the original size, on strings drawn from 200,000
words by Zipf's law. Only the launches and the device's copies are stubbed.
"""

from collections.abc import Sequence
from functools import partial

from benchmarks import rounds
from benchmarks.expected import WrongResultError
from benchmarks.jobs import stubbed_kernels
from benchmarks.options import positive
from benchmarks.workload import SIZES, model_folder, zipf_lines

_MOST_TOKENS_A_LAUNCH = 16 * 1024  # the longest graph of the widest steps


def main(argv: Sequence[str] | None = None) -> None:
    parser = rounds.parser_with_rounds("gpu_host", __doc__, rounds=9)
    parser.add_argument("--sentences", type=positive, default=80_000, help="default: %(default)s")
    parser.add_argument("--size", choices=SIZES, default="original", help="default: %(default)s")
    options = parser.parse_args(argv)
    lines, config = zipf_lines(options.sentences), SIZES[options.size]
    tokens = sum(line.count(" ") + 1 for line in lines)

    def check(result: tuple[tuple[int, ...], int]) -> None:
        shape, launches = result
        too_few = launches * _MOST_TOKENS_A_LAUNCH < tokens * config.lstm_layers
        if shape != (len(lines), config.dim) or too_few:
            raise WrongResultError(f"the shape is {shape}, after {launches} launches")

    job = partial(stubbed_kernels.pooled, model_folder(options.size), lines, tokens)
    rounds.run([rounds.Case("`Encoder.encode`", job, check, {"TRITON_INTERPRET": "1"})], options)

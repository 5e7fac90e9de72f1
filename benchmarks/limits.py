"""What the hardware allows. P is the projection's width and C the cell's.

throughput limit = multiply-add peak / operations per token
latency limit    = the time to read the weights as often as one sentence must
"""

from collections.abc import Callable
from itertools import chain

from benchmarks.workload import LATENCY_TOKENS, Text, count_tokens
from elmo_fast.backends.cpu import extension
from elmo_fast.backends.cpu.isa import chosen
from elmo_fast.model.config import Config

WEIGHT_BYTES = {"float32": 4, "int16": 2, "bfloat16": 2, "int8": 1}
# float32 holds the recurrent and projection weights, which every step reads, in three bytes.
STEP_WEIGHT_BYTES = WEIGHT_BYTES | {"float32": 3}


def flop_per_token(config: Config, text: Text) -> float:
    """With no work on padding or markers, and all that depends on a token alone done once.

    That is the token encoder and the first layer's input products. A convolution stops after its
    first window of pure filler, as every later window repeats that one.
    """
    distinct = set(chain.from_iterable(text))
    convolutions = 0
    for token in distinct:
        spelled = len(token.encode("utf-8", "ignore")) + 2  # with the two word markers
        for width, channels in config.filters:
            windows = min(spelled + 1, config.token_width - width + 1)
            convolutions += windows * width * config.char_dim * channels

    per_distinct = _dense_token_weights(config) + 2 * _input_weights(config)
    per_token = 2 * config.lstm_layers * _step_weights(config)
    per_token += 2 * (config.lstm_layers - 1) * _input_weights(config)
    return 2 * (per_token + (convolutions + per_distinct * len(distinct)) / count_tokens(text))


def multiply_add_rate(compute_type: str) -> float:
    """One short probe of the operations per second on one thread. A multiply-add counts as two.

    Winograd's product does some of its work in the adders, and can pass this rate.
    """
    return extension.load().multiply_add_rate(chosen(compute_type), compute_type)


def peak_rate(compute_type: str, threads: int, probes: int = 50) -> float:
    """Operations per second. A low peak would flatter us, so this takes the best probe."""
    return threads * max(multiply_add_rate(compute_type) for _ in range(probes))


def throughput_limit(config: Config, text: Text, compute_type: str, threads: int) -> float:
    """Tokens per second, from a peak that is measured now."""
    return peak_rate(compute_type, threads) / flop_per_token(config, text)


def best_read_rate(working_set: int, threads: int, probes: int = 5) -> float:
    """Bytes per second, when each thread reads its share of the working set over and over."""
    return max(extension.load().read_rate(chosen(), working_set, threads) for _ in range(probes))


def latency_limit(
    config: Config,
    compute_type: str,
    threads: int,
    tokens: int = LATENCY_TOKENS,
    read_rate: Callable[[int, int], float] = best_read_rate,
) -> float:
    """Seconds for one sentence, from read rates that are measured now.

    One LSTM's recurrent and projection weights are read at every step, and are the working set
    meanwhile. The rest is read once, with the whole model between one reading and the next.
    """
    width = WEIGHT_BYTES[compute_type]
    lstms = 2 * config.lstm_layers
    step = STEP_WEIGHT_BYTES[compute_type] * _step_weights(config)
    filters = config.char_dim * sum(span * channels for span, channels in config.filters)
    rest = width * (filters + _dense_token_weights(config) + lstms * _input_weights(config))
    stepping = tokens * lstms * step / read_rate(step, threads)
    return stepping + rest / read_rate(rest + lstms * step, threads)


def _input_weights(config: Config) -> int:
    return 4 * config.cell_dim * config.projection_dim


def _step_weights(config: Config) -> int:
    """Recurrent (4C, P) and projection (P, C)."""
    return 5 * config.cell_dim * config.projection_dim


def _dense_token_weights(config: Config) -> int:
    highways = config.highways * 2 * config.channels**2
    return highways + (config.word_dim + config.channels) * config.projection_dim

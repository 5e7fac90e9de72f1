"""Short measurements of what this processor allows. Take the best of several."""

from elmo_fast.backends.cpu import extension
from elmo_fast.backends.cpu.isa import chosen, supported


def multiply_add_rate(compute_type: str, isa: str | None = None) -> float:
    """Operations per second on one thread, a multiply-add counting as two."""
    return extension.load().multiply_add_rate(isa or chosen(), compute_type)


def read_rate(working_set_bytes: int, threads: int) -> float:
    """Bytes per second, when each thread reads its share of the working set over and over."""
    return extension.load().read_rate(supported()[-1], working_set_bytes, threads)

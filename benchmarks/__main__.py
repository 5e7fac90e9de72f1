"""`python -m benchmarks NAME ...` runs one benchmark. With no name, it lists them."""

import argparse
import importlib
import sys
from collections.abc import Sequence

# Each is MODULE:FUNCTION. The function takes the options, and is imported only when it is chosen.
BENCHMARKS = {
    "bulk": ("encoder:bulk", "`Encoder.embed` on many sentences, in each compute type"),
    "sentence": ("encoder:sentence", "`Encoder.embed` on one sentence, in each compute type"),
    "callers": ("encoder:callers", "a lone caller, and many threads that share an `Encoder`"),
    "elmo": ("elmo:batches", "`Elmo` on batches of 32 sentences"),
    "fine_tuning": ("elmo:fine_tuning", "training a tagger through `Elmo`"),
    "command": ("command:rate", "`elmo-fast embed`, beside `Encoder.embed`"),
    "scale": ("command:scale", "each writer's time and memory, at two sizes of input"),
    "host": ("host:bulk", "how fast the host could feed a GPU, with a stub in its place"),
    "gpu_sentence": ("host:sentence", "the host's time for one sentence on the `gpu` back end"),
    "gpu_host": ("gpu_host:main", "how fast the real `gpu` back end's host code could feed a GPU"),
    "text": ("text:main", "how well and how quickly text is split, on a treebank's sentences"),
    "uses": ("words:uses", "`embed --words`, beside embedding only the sentences that hold one"),
    "substitutes": ("words:substitutes", "how well and how quickly hidden words are found"),
    "softmax": ("softmax:main", "scoring with as many words as the original's softmax has"),
    "compiled": ("compiled:main", "`Elmo` under `torch.compile`, beside eager mode"),
    "drop_in": ("drop_in:main", "`Elmo.forward` beside AllenNLP's, alone and while training"),
    "compare": (
        "compare.__main__:main",
        "the CPU engine beside its peers and the hardware's limits",
    ),
    "pos_probe": ("pos_probe:main", "how well each layer tells parts of speech"),
    "gpu_check": ("gpu_stages.command:main", "build, test and time on this machine's GPU"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="\n".join(f"{name:<14}{about}" for name, (_, about) in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, metavar="NAME", help="one of those")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="NAME --help lists them")
    arguments = parser.parse_args(argv)
    if arguments.name is None:
        parser.print_help()
        return 0
    module, _, function = BENCHMARKS[arguments.name][0].partition(":")
    run = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    return run(arguments.options) or 0


if __name__ == "__main__":
    sys.exit(main())

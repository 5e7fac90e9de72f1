"""A frozen `Elmo` beside AllenNLP's, on batches of 32 sentences: alone, and under a tagger's steps.

The two take turns, with one batch in each round, and must agree. Each carries its state from round
to round. Our token cache starts empty, and fills as it does in use.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import torch
import torch.nn.functional as F

import elmo_fast
from benchmarks import rounds
from benchmarks.cache import cache_folder
from benchmarks.elmo import BATCH_SIZE
from benchmarks.expected import WrongResultError
from benchmarks.jobs import Round
from benchmarks.jobs.elmo import TAGS
from benchmarks.options import parser_for, positive
from benchmarks.peers import allennlp_env
from benchmarks.timer import alternating, timed
from benchmarks.workload import Text, add_workload_options, load_text, model_folder

BOUND = 1e-4  # on the largest difference from AllenNLP
LOOPS = "forward", "training"


def both_loops(library: Any, folder: Path, batches: list[Text]) -> Iterator[Round]:
    for loop in LOOPS:
        yield from steps(library, folder, loop, batches)


def steps(library: Any, folder: Path, loop: str, batches: list[Text]) -> Iterator[Round]:
    """`library` is elmo_fast or AllenNLP's module. A result is float32 values, as bytes."""
    elmo = library.Elmo(str(folder / "options.json"), str(folder / "weights.hdf5"), 1)
    head = torch.nn.Linear(elmo.get_output_dim(), TAGS)
    optimizer = torch.optim.Adam([*elmo.scalar_mix_0.parameters(), *head.parameters()])

    @torch.inference_mode()
    def forward(batch: Text) -> torch.Tensor:
        return elmo(library.batch_to_ids(batch))["elmo_representations"][0]

    def train(batch: Text) -> torch.Tensor:
        output = elmo(library.batch_to_ids(batch))
        tags = torch.tensor([len(token) % TAGS for sentence in batch for token in sentence])
        optimizer.zero_grad()
        F.cross_entropy(head(output["elmo_representations"][0][output["mask"]]), tags).backward()
        optimizer.step()
        return elmo._elmo_lstm._elmo_lstm._states[0]  # the output depends on the dropout

    elmo.train(loop == "training")
    for batch in [[["<warm>"]], *batches]:
        seconds, result = timed(partial(train if elmo.training else forward, batch))
        yield Round(seconds, sum(map(len, batch)), result.numpy().tobytes())


def serve() -> None:
    """Runs in AllenNLP's environment, and answers each line on its input with the next round."""
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    threads, *arguments = pickle.load(requests)
    torch.set_num_threads(threads)
    with redirect_stdout(sys.stderr):
        job = both_loops(allennlp_env.import_elmo(), *arguments)
        for _ in requests:
            pickle.dump(next(job), answers)
            answers.flush()


def measure(folder: Path, batches: list[Text]) -> dict[str, list[list[Round]]]:
    """For each loop, our rounds and then AllenNLP's. A loop's first round only warms up."""
    python = allennlp_env.interpreter(cache_folder() / "allennlp")
    with subprocess.Popen(
        [python, "-c", "from benchmarks.drop_in import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=allennlp_env.child_environment(),
    ) as peer:
        requests, answers = cast(IO[bytes], peer.stdin), cast(IO[bytes], peer.stdout)

        def theirs() -> Round:
            requests.write(b"\n")
            requests.flush()
            return pickle.load(answers)

        pickle.dump((torch.get_num_threads(), folder, batches), requests)
        sides = {"ours": both_loops(elmo_fast, folder, batches).__next__, "theirs": theirs}
        return {
            loop: [side[1:] for side in alternating(sides, 1 + len(batches)).values()]
            for loop in LOOPS
        }


def checked_difference(ours: Round, theirs: Round) -> float:
    if len(ours.result) != len(theirs.result):
        raise WrongResultError("the results differ in size from AllenNLP's")
    found, expected = (np.frombuffer(side.result, np.float32) for side in (ours, theirs))
    if not (difference := float(np.abs(found - expected).max())) <= BOUND:
        raise WrongResultError(f"the results are {difference:.2g} from AllenNLP's, above {BOUND:g}")
    return difference


def main(argv: Sequence[str]) -> None:
    parser = parser_for("drop_in", __doc__)
    add_workload_options(parser)
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=positive, default=5, help="default: %(default)s")
    options = parser.parse_args(argv)
    torch.set_num_threads(options.threads)

    text, count = load_text(options.text), options.rounds
    starts = (number * len(text) // count for number in range(count))
    batches = [text[start : start + BATCH_SIZE] for start in starts]
    measured = measure(model_folder(options.size), batches)
    largest = max(max(map(checked_difference, *sides)) for sides in measured.values())
    print(f"float32, {options.threads} threads. The largest difference is {largest:.1e}.\n")
    print(rounds.table(measured, "AllenNLP", beside_first=False))

"""Calls of AllenNLP's `Elmo` class, frozen and while it is fine-tuned."""

import math
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

from benchmarks import machine
from benchmarks.jobs import Round
from benchmarks.timer import timed
from elmo_fast import Elmo, batch_to_ids

Text = list[list[str]]
TAGS = 17


def batches(model: Path, compute_type: str, text: list[Text]) -> Iterator[Round]:
    """A round's result is the mix for the very first sentence, which starts from zero state."""
    elmo = Elmo(*_files(model), 1, backend="cpu", compute_type=compute_type).eval()

    @torch.inference_mode()
    def forward(text: list[Text]) -> list[torch.Tensor]:
        return [elmo(batch_to_ids(batch))["elmo_representations"][0] for batch in text]

    while True:
        elmo.refresh()  # This empties the token cache, and the next call packs the weights again.
        forward([[["<warm>"]]])
        elmo._elmo_lstm._elmo_lstm.reset_states()
        seconds, mixes = timed(partial(forward, text))
        first = mixes[0][0, : len(text[0][0])].numpy()
        yield Round(seconds, sum(len(tokens) for batch in text for tokens in batch), first)


def fine_tuning(model: Path, checked: Text, text: list[Text]) -> Iterator[Round]:
    """Each round is a step on the next batch. Its result is its loss, and an error of gradients."""
    torch.manual_seed(0)
    tagger = _Tagger(model)
    error = _gradient_error(tagger, checked)
    optimizer = torch.optim.Adam(tagger.parameters(), lr=1e-5, fused=True)

    def step(batch: Text) -> float:
        optimizer.zero_grad()
        loss = tagger(batch)
        loss.backward()
        optimizer.step()
        return loss.item()

    for batch in text:
        machine.reset_peak()
        seconds, loss = timed(partial(step, batch))
        yield Round(seconds, sum(map(len, batch)), (loss, error), machine.peak_bytes())


class _Tagger(torch.nn.Module):
    def __init__(self, model: Path) -> None:
        super().__init__()
        self.elmo = Elmo(*_files(model), 1, requires_grad=True, dropout=0.0)
        self.head = torch.nn.Linear(self.elmo.get_output_dim(), TAGS)

    def forward(self, batch: Text) -> torch.Tensor:
        output = self.elmo(batch_to_ids(batch))
        tags = torch.tensor([len(token) % TAGS for sentence in batch for token in sentence])
        return F.cross_entropy(self.head(output["elmo_representations"][0][output["mask"]]), tags)


def _gradient_error(tagger: _Tagger, batch: Text) -> float:
    """Relative, against a float64 copy, which runs on plain PyTorch and its own autograd."""
    exact = deepcopy(tagger).double()
    for each in tagger, exact:
        each(batch).backward()
    pairs = [
        (ours.grad, theirs.grad)
        for ours, theirs in zip(tagger.parameters(), exact.parameters(), strict=True)
        if ours.grad is not None and theirs.grad is not None
    ]
    if len(pairs) < len(list(exact.parameters())):
        return math.inf
    difference = math.hypot(*((ours - theirs).norm() for ours, theirs in pairs))
    return difference / math.hypot(*(theirs.norm() for _, theirs in pairs))


def _files(model: Path) -> tuple[str, str]:
    return str(model / "options.json"), str(model / "weights.hdf5")

"""The sentence markers `<S>` and `</S>`, and their places in a padded batch."""

import numpy as np
import torch
import torch.nn.functional as F

from elmo_fast.model import vocabulary
from elmo_fast.model.vocabulary import ByteVocabulary

# AllenNLP's ids are one higher than bilm-tf's, because 0 is its padding.
FILLER, END_WORD = vocabulary.FILLER + 1, vocabulary.END_WORD + 1


def marker_characters(width: int) -> np.ndarray:
    """(2, width): the ids of `<S>` and `</S>`."""
    spelling = ByteVocabulary(width)
    return spelling.ids(spelling.markers).characters


def marker_tensor(width: int, device: torch.device) -> torch.Tensor:
    """`marker_characters`, made in a way that a graph can record."""
    markers = vocabulary.BEGIN_SENTENCE, vocabulary.END_SENTENCE
    words = [[vocabulary.BEGIN_WORD, marker, vocabulary.END_WORD] for marker in markers]
    return F.pad(torch.tensor(words, device=device) + 1, (0, width - 3), value=FILLER)


def find_gap(present: np.ndarray) -> int | None:
    """The first row of a (batch, steps) mask in which padding comes before a token."""
    rows = np.flatnonzero((present[:, 1:] > present[:, :-1]).any(axis=1))
    return int(rows[0]) if len(rows) else None


def add_markers(
    ids: np.ndarray, present: np.ndarray, opening: np.ndarray | int, closing: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """(batch, steps, ...) ids to (batch, steps + 2, ...), and the mask of those."""
    batch, steps = present.shape
    ends = present.sum(axis=1) + 1
    marked = np.zeros((batch, steps + 2, *ids.shape[2:]), ids.dtype)
    marked[:, 0], marked[:, 1:-1] = opening, ids
    marked[np.arange(batch), ends] = closing
    return marked, np.arange(steps + 2) <= ends[:, None]


def record_markers(
    values: torch.Tensor, present: torch.Tensor, markers: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """`add_markers` in torch, for (batch, steps, width) ids or vectors. A graph can record it."""
    steps = torch.arange(values.shape[1] + 2, device=values.device)[:, None]
    ends = present.sum(dim=1)[:, None, None] + 1
    marked = torch.where(steps == ends, markers[1], F.pad(values, (0, 0, 1, 1)))
    return torch.where(steps == 0, markers[0], marked), (steps <= ends)[:, :, 0]

"""Checks the padded ids that a call is given, and adds the sentence markers to them.

`inputs` holds character ids. `word_inputs` holds rows of the table that `vocab_to_cache` filled.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmo_fast.compat.runtime.markers import (
    END_WORD,
    FILLER,
    add_markers,
    find_gap,
    marker_characters,
    marker_tensor,
    record_markers,
)
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import ByteVocabulary
from elmo_fast.model.weights import Weights

CACHED_WORDS = "_word_embedding.weight"


def read_characters(inputs: Tensor, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """Checked ids with sentence markers, (batch, steps + 2, the model's width), and their mask."""
    ids = _host_ids("inputs", inputs)
    _check_shape(ids.shape, config)
    if ids.size and not 0 <= ids.min() <= ids.max() < config.char_count:
        row, token, place = np.argwhere((ids < 0) | (ids >= config.char_count))[0]
        raise ValueError(
            f"sentence {row}, position {token}: the character id {ids[row, token, place]} is out "
            f"of range; the model has ids 0 to {config.char_count - 1}"
        )
    present = ids.max(axis=2) > 0
    if (row := find_gap(present)) is not None:
        raise ValueError(f"sentence {row} has padding before a token; pad at the end only")
    ids = _with_width(ids.astype(np.int32), present, config.token_width)
    return add_markers(ids, present, *marker_characters(config.token_width))


def record_characters(inputs: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """`read_characters` for an exported graph, which cannot check the ids' values."""
    _check_type("inputs", inputs)
    _check_shape(tuple(inputs.shape), config)
    ids, width, present = inputs.long(), config.token_width, inputs.sum(dim=2) > 0
    if width != ids.shape[2]:  # as in `_with_width`
        ids = F.pad(ids, (0, max(0, width - ids.shape[2])), value=FILLER)[:, :, :width]
        last = ids[:, :, -1:]
        ids = torch.cat([ids[:, :, :-1], last.where(last == FILLER, END_WORD)], dim=2)
    return record_markers(ids, present, marker_tensor(width, ids.device))


def _check_shape(shape: tuple[int, ...], config: Config) -> None:
    if len(shape) != 3 or shape[2] not in (config.token_width, ByteVocabulary.width):
        raise ValueError(
            f"inputs has shape {shape}; expected (batch, tokens, {config.token_width}) "
            "character ids, as batch_to_ids gives"
        )


def _with_width(ids: np.ndarray, present: np.ndarray, width: int) -> np.ndarray:
    """`batch_to_ids` knows no model, so its tokens are respelled for one of another width."""
    if width < ids.shape[2]:
        ids = ids[:, :, :width]
        ids[present & (ids[:, :, -1] != FILLER), -1] = END_WORD
    elif width > ids.shape[2]:
        more = (present * FILLER)[:, :, None].repeat(width - ids.shape[2], axis=2)
        ids = np.concatenate([ids, more], axis=2)
    return ids


def read_words(word_inputs: Tensor, cached: int, characters: Tensor | None) -> np.ndarray | None:
    """The checked ids, or None where the batch has to be read by its `characters`."""
    words = _host_ids("word_inputs", word_inputs).astype(np.int64, copy=False)
    if words.ndim != 2:
        raise ValueError(f"word_inputs has shape {words.shape}; expected (batch, tokens)")
    if len(unknown := words[(words < 0) | (words >= cached)]):
        problem = f"holds the id {unknown[0]}, but vocab_to_cache has ids 0 to {cached - 1}"
    elif (row := find_gap(words > 0)) is not None:
        problem = f"has padding (the id 0) before a word in sentence {row}"
    else:
        return words
    if characters is None or characters.dim() != 3 or characters.shape[:2] != words.shape:
        raise ValueError(
            f"word_inputs {problem}. To read such a batch by its characters takes _token_embedder, "
            "and batch_to_ids of the same sentences as inputs"
        )
    return None


def word_vectors(
    weights: Weights, words: np.ndarray, markers: Tensor
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The batch's distinct vectors; the row of each position, markers included; the mask."""
    table = weights[CACHED_WORDS]
    distinct, rows = np.unique(words, return_inverse=True)
    vectors = F.embedding(torch.from_numpy(distinct).to(table.device), table)
    opening = len(distinct)
    layout = add_markers(rows.reshape(words.shape), words > 0, opening, opening + 1)
    return torch.cat([vectors, markers.to(vectors)]), *layout


def _host_ids(name: str, ids: Tensor) -> np.ndarray:
    _check_type(name, ids)
    return ids.cpu().numpy()


def _check_type(name: str, ids: Tensor) -> None:
    if not isinstance(ids, Tensor):
        raise TypeError(f"{name} is a {type(ids).__name__}; expected a tensor of ids")
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"{name} holds {ids.dtype}; ids must be integers")

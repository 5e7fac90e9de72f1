"""`ElmoEmbedder`, from AllenNLP 0.9: tokens in, numpy arrays out."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from elmo_fast.backends.choice import check_settings
from elmo_fast.compat.modules.bilm import _ElmoBiLm
from elmo_fast.compat.modules.characters import batch_to_ids, token_lists
from elmo_fast.compat.modules.elmo import remove_sentence_boundaries
from elmo_fast.compat.modules.parameters import (
    DEFAULT_OPTIONS_FILE,
    DEFAULT_WEIGHT_FILE,
    OptionsFile,
    WeightFile,
)
from elmo_fast.corpus.writers.hdf5 import write_hdf5
from elmo_fast.engine import Engine
from elmo_fast.files import refuse_to_overwrite

DEFAULT_BATCH_SIZE = 64

_OUTPUT_FORMATS = {
    "all": lambda layers: layers,
    "top": lambda layers: layers[-1],
    "average": lambda layers: layers.mean(axis=0),
}


class ElmoEmbedder:
    """Carries state from batch to batch, so its vectors depend on batch size and order.

    `Encoder`'s do not. `cuda_device` is a GPU's index, or -1 for the CPU; `Elmo` describes the
    other arguments.
    """

    def __init__(
        self,
        options_file: OptionsFile = DEFAULT_OPTIONS_FILE,
        weight_file: WeightFile = DEFAULT_WEIGHT_FILE,
        cuda_device: int = -1,
        *,
        stateful: bool = True,
        backend: str = "auto",
        compute_type: str = "auto",
    ) -> None:
        device = f"cuda:{cuda_device}" if cuda_device >= 0 else "cpu"
        check_settings(backend, device, compute_type)
        self.elmo_bilm = _ElmoBiLm(
            options_file, weight_file, stateful=stateful, backend=backend, compute_type=compute_type
        ).to(device)
        self.cuda_device = cuda_device

    def batch_to_embeddings(
        self, batch: Iterable[Sequence[str]]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """(batch, layers, steps, dim) and the (batch, steps) mask, on the biLM's device."""
        output = self.elmo_bilm(batch_to_ids(batch))
        layers, masks = zip(
            *(remove_sentence_boundaries(layer, output["mask"]) for layer in output["activations"]),
            strict=True,
        )
        return torch.stack(layers, dim=1), masks[0]

    def embed_sentence(self, sentence: Sequence[str]) -> np.ndarray:
        """(layers, tokens, dim), float32."""
        return self.embed_batch([sentence])[0]

    @torch.no_grad()
    def embed_batch(self, batch: Iterable[Sequence[str]]) -> list[np.ndarray]:
        """One array for each sentence, as from `embed_sentence`."""
        sentences, bilm = token_lists(batch), self.elmo_bilm
        if sentences in ([], [[]]):  # AllenNLP runs no markers for a lone empty sentence
            shape = bilm.num_layers, 0, bilm.get_output_dim()
            return [np.zeros(shape, np.float32) for _ in sentences]
        engine = bilm.current_engine() if isinstance(bilm, _ElmoBiLm) else None
        if engine is not None:
            return self._embed_unpadded(engine, sentences)
        padded = self.batch_to_embeddings(sentences)[0].float().cpu().numpy()
        return [row[:, : len(s)].copy() for row, s in zip(padded, sentences, strict=True)]

    def _embed_unpadded(self, engine: Engine, sentences: list[list[str]]) -> list[np.ndarray]:
        """One long protein among short ones must not cost a whole batch of its length."""
        opening, closing = engine.vocabulary.markers
        text = engine.read_text([[opening, *tokens, closing] for tokens in sentences])
        values = engine.arrays.to_numpy(self.elmo_bilm.run_carrying(engine, text))
        return [row[:, 1:-1].copy() for row in np.split(values, text.lengths.cumsum()[:-1], axis=1)]

    def embed_sentences(
        self, sentences: Iterable[Sequence[str]], batch_size: int = DEFAULT_BATCH_SIZE
    ) -> Iterator[np.ndarray]:
        """`embed_batch` on one batch after another, lazily."""
        if batch_size < 1:
            raise ValueError(f"batch_size is {batch_size}; expected 1 or more")
        stream = iter(sentences)
        batches = iter(lambda: list(islice(stream, batch_size)), [])
        return chain.from_iterable(map(self.embed_batch, batches))

    def embed_file(
        self,
        input_file: Any,
        output_file_path: str | os.PathLike[str],
        output_format: str = "all",
        batch_size: int = DEFAULT_BATCH_SIZE,
        forget_sentences: bool = False,
        use_sentence_keys: bool = False,
    ) -> None:
        """Embed each line of an open file into HDF5, and close the file.

        The layout is that of `elmo-fast embed`. An existing output is replaced only on success.
        """
        if output_format not in _OUTPUT_FORMATS:
            raise ValueError(
                f"output_format is {output_format!r}; expected 'all', 'top' or 'average'"
            )
        if isinstance(input_file, str | bytes | os.PathLike):
            raise TypeError("input_file is a path; pass open(path, encoding='utf-8')")
        if isinstance(name := getattr(input_file, "name", None), str):
            refuse_to_overwrite([name], [Path(output_file_path)])
        if isinstance(input_file, io.BufferedIOBase | io.RawIOBase):
            input_file = io.TextIOWrapper(input_file, "utf-8", "surrogateescape")
        lines, to_embed = tee(_stripped_lines(input_file))
        embedded = self.embed_sentences(map(str.split, to_embed), batch_size)
        results = zip(lines, map(_OUTPUT_FORMATS[output_format], embedded), strict=True)
        write_hdf5(
            output_file_path,
            tqdm(results, unit=" sentences", disable=None),
            forget_sentences=forget_sentences,
            use_sentence_keys=use_sentence_keys,
        )
        if hasattr(input_file, "close"):
            input_file.close()


def _stripped_lines(file: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(file, 1):
        problem = f"line {number} of input_file is not UTF-8; open the file with its own encoding"
        if 4 * line.count("\0") > len(line):  # UTF-16, read as bytes
            raise ValueError(problem)
        try:
            # Under the C locale, UTF-8 bytes are read as surrogates, which spelling would drop.
            text = line.encode("utf-8", "surrogateescape").decode("utf-8")
        except UnicodeError as error:
            raise ValueError(problem) from error
        yield text.removeprefix("\ufeff").strip()

"""Log probabilities as JSON Lines, with a line for each sentence."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmo_fast.engine import Block

_DECIMALS = 5


class ScoreWriter:
    """Takes blocks whose values are `Scores`."""

    def __init__(self, file: Any, per_token: bool) -> None:
        self._file, self._per_token = file, per_token

    def add(self, block: "Block") -> None:
        scores, lines = zip(block.values.split(), block.values.unknown.tolist(), strict=True), []
        for record, sentences in zip(block.records, block.sentences(), strict=True):
            entry = record.payload
            labels = {"record": entry.number, "row": entry.row, "id": entry.name}
            labels = {name: value for name, value in labels.items() if value is not None}
            for tokens, own in zip(sentences, islice(scores, len(sentences)), strict=True):
                lines.append(json.dumps(labels | self._fields(tokens, *own), ensure_ascii=False))
        # A lone surrogate, which JSON input can hold, becomes JSON's own escape for it.
        self._file.write("".join(f"{line}\n" for line in lines).encode("utf-8", "backslashreplace"))

    def _fields(self, tokens: list[str], values: Any, unknown: int) -> dict[str, Any]:
        values = values.astype(float)
        forward, backward = (values if self._per_token else values.sum(1)).round(_DECIMALS).tolist()
        return {
            "tokens": tokens if self._per_token else len(tokens),
            "unknown": unknown,
            "forward": forward,
            "backward": backward,
        }

    def finish(self, record: Mapping[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass

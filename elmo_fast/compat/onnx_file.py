"""A biLM alone as an ONNX graph, from character ids to layers."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmo_fast.compat.modules.character_encoder import _ElmoCharacterEncoder
from elmo_fast.compat.modules.lstm import ElmoLstm
from elmo_fast.compat.runtime.differentiable import all_layers
from elmo_fast.errors import ModelError
from elmo_fast.extras import require
from elmo_fast.model import Model
from elmo_fast.model.vocabulary import ByteVocabulary

_MOST_BYTES = 2_000_000_000  # of weights: a protobuf holds 2 GiB


class _Layers(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.encoder = _ElmoCharacterEncoder(None, model)
        self.lstm = ElmoLstm.from_model(model, requires_grad=False, stateful=False)
        self.sentence_markers = model.sentence_markers

    def forward(self, character_ids: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, tokens, width) to (batch, layers, tokens, dim), zero at padding, and the mask."""
        embedded = self.encoder(character_ids)
        tokens, mask = embedded["token_embedding"], embedded["mask"]
        present = mask[:, 2:]
        if not self.sentence_markers:  # one step of padding stays, so that the loop is never empty
            tokens, mask = tokens[:, 1:], F.pad(present, (0, 1))
        layers = torch.stack(all_layers(tokens, mask, self.lstm(tokens, mask)), dim=1)
        inner = layers[:, :, int(self.sentence_markers) : -1]
        return inner.where(present[:, None, :, None], 0), present


def check_can_hold(model: Model) -> None:
    if not isinstance(model.vocabulary, ByteVocabulary) or model.config.word_dim:
        raise ModelError("this model has its own dictionaries, which an ONNX file cannot hold")
    if (size := sum(weight.nbytes for weight in model.weights.values())) > _MOST_BYTES:
        raise ModelError(f"the weights take {size:,} bytes; an ONNX file holds {_MOST_BYTES:,}")
    require("onnxscript", "onnx", "Writing ONNX")


def save(model: Model, path: Path) -> None:
    """Each sentence starts from zero state, as in `Encoder`."""
    example = torch.ones(2, 3, model.config.token_width, dtype=torch.long)
    program = torch.onnx.export(
        _Layers(model).eval(),
        (example,),
        output_names=["layers", "mask"],
        dynamic_shapes=[{0: "batch", 1: "tokens"}],
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    _remove_notes(proto)
    path.write_bytes(proto.SerializeToString())  # `program.save` may add a second file


def _remove_notes(message: Any) -> None:
    """The exporter notes a Python stack trace on each node, with paths of this machine in it."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(inner)

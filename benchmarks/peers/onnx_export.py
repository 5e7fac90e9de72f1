"""A biLM as ONNX graphs, one for each method of `TunedPeer` and each LSTM.

ONNX's LSTM operator has no projection, so the recurrence is a Loop over shrinking steps.
"""

import logging
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from elmo_fast.model import Model
from elmo_fast.model import weights as names

_OPSET, _IR_VERSION = 18, 9
_FLOAT, _INT, _BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
_numbers = count()


def export(model: Model, compute_type: str, folder: Path) -> None:
    graphs = {"tokens": _token_encoder(model)}
    for layer in range(model.config.lstm_layers):
        for direction in range(2):
            lstm = names.lstm_names(layer, direction)
            graphs[f"input_{layer}_{direction}"] = _input_products(model, lstm)
            graphs[f"recur_{layer}_{direction}"] = _recurrence(model, lstm)
    for name, graph in graphs.items():
        opsets = [helper.make_opsetid("", _OPSET)]
        proto = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        if compute_type == "int8":
            _quantize(proto, folder / f"{name}.onnx")
        else:
            onnx.save(proto, folder / f"{name}.onnx")


def _quantize(proto: onnx.ModelProto, path: Path) -> None:
    """ONNX Runtime's own recipe: weights by channel, and activations scaled at run time."""
    capabilities = torch.cpu.get_capabilities()
    saturates = capabilities.get("avx2") and not (
        capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
    )
    logging.disable(logging.WARNING)  # it advises a pass that changes nothing in these graphs
    try:
        quantize_dynamic(
            proto,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=bool(saturates),
            weight_type=QuantType.QInt8,
            extra_options={"EnableSubgraph": True, "DefaultTensorType": _FLOAT},
        )
    finally:
        logging.disable(logging.NOTSET)


class _Graph:
    """Values are names. Arrays, tensors and numbers given to an operator become constants."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, kind: int, *shape: int | None) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> Any:
        outputs = [f"v{next(_numbers)}" for _ in range(results)]
        inputs = tuple(map(self._name, inputs))
        self._nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))
        return outputs if results > 1 else outputs[0]

    def linear(self, x: str, weight: torch.Tensor, addend: Any = None) -> str:
        product = self.op("MatMul", x, weight.T)
        return product if addend is None else self.op("Add", product, addend)

    def clip(self, x: str, limit: float | None) -> str:
        return x if limit is None else self.op("Clip", x, np.float32(-limit), np.float32(limit))

    def finish(self, *outputs: onnx.ValueInfoProto) -> onnx.GraphProto:
        name = f"g{next(_numbers)}"
        return helper.make_graph(self._nodes, name, self._inputs, outputs, self._constants)

    def sequence_input(self, name: str) -> str:
        self._inputs.append(_sequence(name))
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"c{next(_numbers)}"))
        return self._constants[-1].name


def _matrix(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _FLOAT, [None, width])


def _sequence(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_sequence_value_info(name, _FLOAT, None)


def _token_encoder(model: Model) -> onnx.GraphProto:
    config, weights, g = model.config, model.weights, _Graph()
    pooled = []
    for index, (width, _) in enumerate(config.filters):
        weight, bias = (weights[name] for name in names.convolution_names(index))
        ids = g.input(f"windows_{index}", _INT, None, None, width)
        embedded = g.op("Gather", weights[names.CHAR_TABLE], ids)
        windows = g.op("Reshape", embedded, [0, 0, width * config.char_dim])
        convolved = g.linear(windows, weight.transpose(1, 2).flatten(1))
        pooled.append(g.op("Add", g.op("ReduceMax", convolved, [1], keepdims=0), bias))
    x = g.op(config.activation.capitalize(), g.op("Concat", *pooled, axis=1))
    for index in range(config.highways):
        matrices, biases = (weights[name].chunk(2) for name in names.highway_names(index))
        transform = g.op("Relu", g.linear(x, matrices[0], biases[0]))
        keep = g.op("Sigmoid", g.linear(x, matrices[1], biases[1]))
        x = g.op("Add", transform, g.op("Mul", keep, g.op("Sub", x, transform)))
    vectors = g.linear(x, *(weights[name] for name in names.TOKEN_PROJECTION))
    return g.finish(_matrix(vectors, config.projection_dim))


def _input_products(model: Model, lstm: names.LstmNames) -> onnx.GraphProto:
    config, weights, g = model.config, model.weights, _Graph()
    inputs = g.input("inputs", _FLOAT, None, config.projection_dim)
    products = g.linear(inputs, weights[lstm.input], weights[lstm.bias])
    return g.finish(_matrix(products, 4 * config.cell_dim))


def _recurrence(model: Model, lstm: names.LstmNames) -> onnx.GraphProto:
    width, cells, g = model.config.projection_dim, model.config.cell_dim, _Graph()
    g.input("products", _FLOAT, None, 4 * cells)
    g.input("places", _INT, None)
    g.input("bounds", _INT, None, 3)  # each step's first position, its end, and its rows
    h, c, outputs = g.op(
        "Loop",
        g.input("steps", _INT),
        "",
        g.input("hidden", _FLOAT, None, width),
        g.input("cell", _FLOAT, None, cells),
        g.op("SequenceEmpty"),
        results=3,
        body=_step(model, lstm),
    )
    joined = g.op("ConcatFromSequence", outputs, axis=0)
    return g.finish(_matrix(joined, width), _matrix(h, width), _matrix(c, cells))


def _step(model: Model, lstm: names.LstmNames) -> onnx.GraphProto:
    config, weights, g = model.config, model.weights, _Graph()
    width, cells = config.projection_dim, config.cell_dim
    step, go_on = g.input("step", _INT), g.input("go_on", _BOOL)
    first, end, rows = g.op("Split", g.op("Gather", "bounds", step), results=3, num_outputs=3)
    h = g.op("Slice", g.input("h", _FLOAT, None, width), [0], rows)
    c = g.op("Slice", g.input("c", _FLOAT, None, cells), [0], rows)
    from_input = g.op("Gather", "products", g.op("Slice", "places", first, end))

    gates = g.linear(h, weights[lstm.recurrent], from_input)
    i, f, j, o = g.op("Split", gates, results=4, axis=1, num_outputs=4)
    written = g.op("Mul", g.op("Sigmoid", i), g.op("Tanh", j))
    c = g.clip(g.op("Add", written, g.op("Mul", g.op("Sigmoid", f), c)), config.cell_clip)
    h = g.linear(g.op("Mul", g.op("Sigmoid", o), g.op("Tanh", c)), weights[lstm.projection])
    h = g.clip(h, config.projection_clip)
    outputs = g.op("SequenceInsert", g.sequence_input("outputs"), h)
    return g.finish(
        helper.make_tensor_value_info(g.op("Identity", go_on), _BOOL, []),
        _matrix(h, width),
        _matrix(c, cells),
        _sequence(outputs),
    )

"""A model's weights as the parameters of AllenNLP's module tree, and back."""

import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from elmo_fast.checkpoints import load_model
from elmo_fast.compat.runtime.fork import avoid_lost_threads
from elmo_fast.compat.runtime.freshness import seal
from elmo_fast.errors import ModelError
from elmo_fast.model import Model
from elmo_fast.model.vocabulary import ByteVocabulary
from elmo_fast.model.weights import Weights
from elmo_fast.sources import released_urls

OptionsFile: TypeAlias = str | os.PathLike[str] | None
WeightFile: TypeAlias = str | os.PathLike[str] | Model | None

DEFAULT_OPTIONS_FILE, DEFAULT_WEIGHT_FILE = released_urls("original")

TOKEN_ENCODER, LSTM = "_token_embedder.", "_elmo_lstm."  # how their weights' names begin

# torch has no public list of a module's hooks. If it lacks one of these, we call the module.
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_NO_HOOKS: list[dict[int, Any]] = [{}] * len(_HOOKS)


def read_model(options_file: OptionsFile, weight_file: WeightFile) -> Model:
    """With no `options_file`, `weight_file` is any model that `Encoder` takes."""
    if weight_file is None:
        raise ValueError("weight_file is None; give the model's weights")
    model = weight_file if isinstance(weight_file, Model) else load_model(weight_file, options_file)
    if not isinstance(model.vocabulary, ByteVocabulary) or model.config.word_dim:
        raise ModelError(
            "this model has its own dictionaries, and AllenNLP's classes spell tokens in bytes; "
            "use Encoder"
        )
    return model


def parameter(values: Tensor, requires_grad: bool) -> nn.Parameter:
    """A contiguous copy that can be trained, even if it is made in inference mode."""
    avoid_lost_threads()
    with torch.inference_mode(False):
        device, layout = torch.get_default_device(), torch.contiguous_format
        weight = nn.Parameter(
            values.detach().to(device, copy=True, memory_format=layout), requires_grad
        )
    # Nobody has a view of it yet. Later, a kept state dict would stop us from sealing it.
    seal(weight, unshared=weight)
    return weight


def assign(module: nn.Module, weights: Weights, prefix: str, requires_grad: bool) -> None:
    """Give each parameter a copy of its weight. `prefix` is `module`'s place in the biLM."""
    for name, _ in list(module.named_parameters()):
        path, _, attribute = name.rpartition(".")
        copy = parameter(weights[prefix + name], requires_grad)
        setattr(module.get_submodule(path), attribute, copy)


def gather(module: nn.Module, names: Iterable[str], prefix: str = "") -> dict[str, Tensor]:
    """Those of the named weights that lie under `prefix`, which is `module`'s place in the biLM.

    They are found by attribute, because a `DataParallel` replica lists no parameters.
    """
    weights = {}
    for name in names:
        if name.startswith(prefix):
            found: Any = module
            for attribute in name[len(prefix) :].split("."):
                found = getattr(found, attribute)
            weights[name] = found
    return weights


def is_plain(module: Any, kind: type[nn.Module]) -> bool:
    """Whether a call of `module` would run `kind.forward`, and nothing else."""
    return (
        isinstance(module, kind)
        and type(module).forward is kind.forward
        and "forward" not in module.__dict__
        and list(map(module.__dict__.get, _HOOKS)) == _NO_HOOKS
    )


def is_plain_linear(layer: Any, bias: bool = True) -> bool:
    return is_plain(layer, nn.Linear) and (layer.bias is not None) == bias

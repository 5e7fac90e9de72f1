"""Modules whose state dicts record the settings that their tensors do not show."""

from typing import Any

from torch import nn

from elmo_fast.checkpoints.state_dicts import record_settings


class RecordingModule(nn.Module):
    """The record adds no key, so AllenNLP still loads the state dict strictly."""

    def settings_to_record(self) -> dict[str, Any]:
        """Plain Python values only, so that `torch.load` takes them with `weights_only`."""
        raise NotImplementedError

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """A parent module calls this too, with its own state dict and our `prefix` in it."""
        state = super().state_dict(*args, **kwargs)
        prefix = kwargs.get("prefix", args[1] if len(args) > 1 else "")
        record_settings(state, prefix, self.settings_to_record())
        return state

"""The errors that name a cause a user can act on."""


class ModelError(ValueError):
    """A model's files are damaged, inconsistent, or of a kind that is not supported."""


class BackendError(RuntimeError):
    """A back end cannot run here, or not with the settings asked for."""

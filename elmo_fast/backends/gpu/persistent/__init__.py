"""The `gpu` back end's low-latency LSTM. It imports with no extension, no Triton and no driver."""

from elmo_fast.backends.gpu.persistent.launcher import PersistentLstm
from elmo_fast.backends.gpu.persistent.selection import create, describe, fits, rows_setting

__all__ = ["PersistentLstm", "create", "describe", "fits", "rows_setting"]

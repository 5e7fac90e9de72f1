from collections.abc import Sequence

import numpy as np

def enable_amx() -> None: ...
def instruction_sets() -> dict[str, bool]: ...
def linear(
    isa: str,
    rows: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray | None,
    products: np.ndarray,
    threads: int,
) -> None: ...
def log_sum_exp(
    isa: str, vectors: np.ndarray, weights: np.ndarray, biases: np.ndarray, threads: int
) -> np.ndarray: ...
def multiply_add_rate(isa: str, precision: str) -> float: ...
def read_rate(isa: str, working_set: int, threads: int) -> float: ...

class Matrix:
    def weight_bytes(self) -> int: ...
    def unpack(self, threads: int) -> np.ndarray: ...
    def multiply(self, rows: np.ndarray) -> np.ndarray: ...

class Packer:
    def __init__(self, isa: str) -> None: ...
    def pack(
        self, weights: np.ndarray, bias: np.ndarray | None, precision: str, gates: int, threads: int
    ) -> Matrix: ...

class TokenEncoder:
    def __init__(
        self,
        table: np.ndarray,
        filters: Sequence[Matrix],
        use_tanh: bool,
        highways: Sequence[Matrix],
        projection: Matrix,
    ) -> None: ...
    def encode(self, characters: np.ndarray, words: np.ndarray, threads: int) -> np.ndarray: ...

class BiLstm:
    def __init__(
        self,
        matrices: Sequence[tuple[Matrix, Matrix, Matrix]],
        residual: bool,
        cell_clip: float,
        projection_clip: float,
        table_bytes: int,
    ) -> None: ...
    def run(
        self,
        vectors: np.ndarray,
        step_rows: np.ndarray,
        tokens: np.ndarray,
        hidden: np.ndarray,
        cell: np.ndarray,
        keep_state: bool,
        threads: int,
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray] | None, tuple[int, int, int]]: ...

class Steps:
    def __init__(
        self,
        isa: str,
        step_rows: Sequence[int],
        recurrent: np.ndarray,
        projection: np.ndarray,
        cell_clip: float,
        projection_clip: float,
        gates: np.ndarray,
        cells: np.ndarray,
        outputs: np.ndarray,
    ) -> None: ...
    def forward(self, hidden: np.ndarray, cell: np.ndarray, threads: int) -> None: ...
    def backward(
        self,
        first_cell: np.ndarray,
        d_outputs: np.ndarray,
        d_hidden: np.ndarray,
        d_cell: np.ndarray,
        d_gates: np.ndarray,
        unprojected: np.ndarray,
        threads: int,
    ) -> None: ...

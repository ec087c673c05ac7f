"""Arrays and sparse rows as tensors on a device, and their product with a weight table."""

from typing import Any, NamedTuple, Self

import torch
from scipy import sparse
from torch import Tensor, nn

from claims_spark.common.arrays import Array
from claims_spark.errors import ConfigError


def validate_device(device: str) -> None:
    if device != "cpu" and not torch.cuda.is_available():
        raise ConfigError(
            "prediction.device is cuda, but torch finds no GPU: install a CUDA build of torch, on Spark allocate a "
            "GPU to each task, or set prediction.device to cpu"
        )


def to_tensor(values: Array, device: torch.device) -> Tensor:
    """Return `values` on `device`. The CPU shares their memory, and a copy to a GPU does not block the caller."""
    tensor = torch.from_numpy(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=device.type == "cuda")


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, on one device."""

    values: Tensor
    indices: Tensor
    indptr: Tensor

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array | sparse.csc_array, device: torch.device) -> Self:
        """Return the rows of a CSR matrix, or those of the transpose of a CSC matrix."""
        return cls(*(to_tensor(array, device) for array in (matrix.data, matrix.indices, matrix.indptr)))

    def multiply(self, table: Tensor) -> Tensor:
        """Return `self @ table`."""
        weights = self.values.to(table.dtype)
        return nn.functional.embedding_bag(
            self.indices, table, self.indptr, mode="sum", per_sample_weights=weights, include_last_offset=True
        )


class SparseInputs(NamedTuple):
    """A matrix's `rows` for the forward pass and its `columns` for the backward pass, and one row of its `means`."""

    rows: SparseRows
    columns: SparseRows
    means: SparseRows

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, means: SparseRows) -> Self:
        device = means.values.device
        return cls(SparseRows.from_matrix(matrix, device), SparseRows.from_matrix(matrix.tocsc(), device), means)


class SparseLayer(torch.autograd.Function):
    """`(inputs - means) @ table + bias`, as an embedding bag whose gradient is a second embedding bag.

    The means are subtracted after the product, so the inputs stay sparse. `first_layer` in
    benchmarks/prediction_kernels.py compares this with torch's own backward pass.
    """

    @staticmethod
    def forward(context: Any, table: Tensor, bias: Tensor, inputs: SparseInputs) -> Tensor:
        context.inputs = inputs
        # Detached, so that torch does not prepare for a backward pass of its own.
        table = table.detach()
        return inputs.rows.multiply(table).add_(bias - inputs.means.multiply(table))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        # The table's gradient is (inputs - means).T @ gradient.
        _, columns, means = context.inputs
        bias_gradient = gradient.sum(dim=0)
        table_gradient = columns.multiply(gradient.contiguous())
        table_gradient.index_add_(0, means.indices, means.values.outer(bias_gradient), alpha=-1)
        return table_gradient, bias_gradient, None

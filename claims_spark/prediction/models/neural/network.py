"""The supervised autoencoder: an encoder, a decoder that reconstructs the categories, and a head for each target."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from claims_spark.config.network import NetworkConfig
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.models.neural.input_scaling import InputScaling
from claims_spark.prediction.models.neural.sparse_rows import (
    SparseInputs,
    SparseLayer,
    SparseRows,
    to_tensor,
    validate_device,
)
from claims_spark.prediction.models.neural.training_spec import TrainingSpec
from claims_spark.storage.tensors import NamedArrays, split_components

_ACTIVATIONS = {"relu": nn.ReLU, "selu": nn.SELU}
_HEAD_WIDTH = 16
_INITIAL_WEIGHT_SCALE = 0.05
_CPU_ROWS_PER_CHUNK = 2048
_GPU_ROWS_PER_CHUNK = 65_536


def _multiply_rows(matrix: sparse.csr_array, table: Tensor) -> Tensor:
    return SparseRows.from_matrix(matrix, table.device).multiply(table.detach())


def _build_dense_layers(widths: Sequence[int], activation: type[nn.Module], activate_last: bool) -> nn.Sequential:
    """Return linear layers from each width to the next, with an activation between every two."""
    layers: list[nn.Module] = []
    for in_width, out_width in pairwise(widths):
        layers += [nn.Linear(in_width, out_width), activation()]
    return nn.Sequential(*(layers if activate_last else layers[:-1]))


class NetworkOutputs(NamedTuple):
    """The logits of one training pass. An output that was not requested is None."""

    target_logits: Tensor | None
    category_logits: Tensor | None


class PredictionNetwork(nn.Module):
    """The encoder and the heads. The attribute names are the weight names of a saved model.

    Attributes:
        table: The first layer's weights, with a row for each input column.
        encoder: From the first hidden layer to the bottleneck.
        head: From the bottleneck to a logit for each target.
        shortcut: With `config.shortcut`, a term of each target's logit that bypasses the bottleneck.
        intervals: With several intervals, from the bottleneck to each one's difference from its target's logit.
    """

    def __init__(self, feature_count: int, target_count: int, interval_count: int, config: NetworkConfig) -> None:
        super().__init__()
        activation = _ACTIVATIONS[config.activation]
        first_width = config.hidden[0]
        self.table = nn.Parameter(torch.empty(feature_count, first_width))
        # On the meta device, where a saved network is built, this would only import torch's compiler.
        if not self.table.is_meta:
            nn.init.normal_(self.table, std=_INITIAL_WEIGHT_SCALE)
        self.bias = nn.Parameter(torch.zeros(first_width))
        self.activation = activation(inplace=True)
        self.encoder = _build_dense_layers([*config.hidden, config.bottleneck], activation, activate_last=True)
        self.head = _build_dense_layers([config.bottleneck, _HEAD_WIDTH, target_count], activation, activate_last=False)
        self.shortcut = nn.Linear(first_width, target_count) if config.shortcut else None
        self.interval_count = interval_count
        self.intervals = nn.Linear(config.bottleneck, target_count * interval_count) if interval_count > 1 else None

    @torch.inference_mode()
    def predict_logits(self, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> NDArray[Any]:
        """Return a logit for each interval of each target, for each row of `matrix` or each of `ablations`."""
        logits = []
        for first_layer in self._iter_first_layers(matrix, ablations):
            hidden = self.activation(first_layer)
            logits.append(self._compute_target_logits(hidden, self.encoder(hidden)))
        return torch.cat(logits).cpu().numpy()

    @torch.inference_mode()
    def compute_hidden_layer(self, matrix: sparse.csr_array) -> NDArray[np.float32]:
        table, bias = self.get_input_weights()
        return self.activation(_multiply_rows(matrix, table).add_(bias)).cpu().numpy()

    def get_input_weights(self) -> tuple[Tensor, Tensor]:
        """Return the first layer's table and bias for the encoder's columns, as they are stored in a shard."""
        return self.table, self.bias

    def _iter_first_layers(self, matrix: sparse.csr_array, ablations: FeatureAblations | None) -> Iterator[Tensor]:
        """Yield, in chunks, the first layer's pre-activations for each row of `matrix` or each of `ablations`."""
        table, bias = self.get_input_weights()
        chunk_rows = _CPU_ROWS_PER_CHUNK if table.is_cpu else _GPU_ROWS_PER_CHUNK
        if ablations is None:
            for start in range(0, matrix.shape[0], chunk_rows):
                yield _multiply_rows(matrix[start : start + chunk_rows], table).add_(bias)
            return
        # The layer is a sum over codes, so subtracting the ablated codes avoids summing the others again.
        with_all_codes = _multiply_rows(matrix, table).add_(bias)
        rows = to_tensor(ablations.row_indices, table.device)
        for start in range(0, len(rows), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            removed = _multiply_rows(ablations.removed_entries[chunk], table)
            yield with_all_codes.index_select(0, rows[chunk]).sub_(removed)

    def _compute_target_logits(self, hidden: Tensor, bottleneck: Tensor) -> Tensor:
        logits = self.head(bottleneck)
        if self.shortcut is not None:
            logits = logits + self.shortcut(hidden)
        if self.intervals is not None:
            logits = logits.repeat_interleave(self.interval_count, dim=1) + self.intervals(bottleneck)
        return logits


class Autoencoder(PredictionNetwork):
    """A network in training. Its `decoder` gives a logit for each category, and is not saved.

    The decoder reads the bottleneck, as in the paper, or with `wide_decoder` the whole first hidden layer. `table` is
    trained on inputs that `scaling` has transformed.
    """

    def __init__(self, spec: TrainingSpec, scaling: InputScaling) -> None:
        config = spec.config
        super().__init__(spec.feature_count, len(spec.heads), spec.interval_count, config)
        self.scaling = scaling
        self.wide_decoder = spec.decodes_horizon and config.shortcut
        widths = [config.hidden[0]] if self.wide_decoder else [config.bottleneck, *config.decoder]
        activation = _ACTIVATIONS[config.activation]
        self.decoder = _build_dense_layers([*widths, spec.category_count], activation, activate_last=False)

    @torch.no_grad()
    def initialize_outputs(self, target_logits: Tensor, category_logits: Tensor) -> None:
        """Start the outputs at the base rates, which would otherwise take the first epoch to learn."""
        self.decoder[-1].get_parameter("bias").copy_(category_logits)
        if self.intervals is None:
            self.head[-1].get_parameter("bias").copy_(target_logits)
        else:
            self.head[-1].get_parameter("bias").zero_()
            self.intervals.weight.zero_()
            self.intervals.bias.copy_(target_logits)

    def get_input_weights(self) -> tuple[Tensor, Tensor]:
        return self.scaling.fold(self.table, self.bias)

    def forward(
        self,
        inputs: SparseInputs,
        dropout: Tensor | None = None,
        predict: bool = True,
        reconstruct_count: int | None = None,
    ) -> NetworkOutputs:
        """Return the logits for training. `inputs` is a result of `scaling.transform`.

        `dropout` is a mask for the first hidden layer. The target logits are computed if `predict` is set, and the
        category logits for the first `reconstruct_count` rows.
        """
        hidden = self.activation(SparseLayer.apply(self.table, self.bias, inputs))
        if dropout is not None:
            hidden = hidden * dropout
        bottleneck = self.encoder(hidden)

        target_logits = self._compute_target_logits(hidden, bottleneck) if predict else None
        category_logits = None
        if reconstruct_count is not None:
            category_logits = self.decoder((hidden if self.wide_decoder else bottleneck)[:reconstruct_count])
        return NetworkOutputs(target_logits, category_logits)

    @torch.no_grad()
    def export_weights(self, target: int, columns: NDArray[Any], offsets: NDArray[Any] | float = 0.0) -> NamedArrays:
        """Return `PredictionNetwork` weights for one `target` and its `columns`, with `offsets` on its logits."""
        table, bias = self.get_input_weights()
        tensors = self.state_dict() | {"table": table, "bias": bias}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items() if not name.startswith("decoder.")}
        last_layer = f"head.{len(self.head) - 1}."
        for name, array in arrays.items():
            if name.startswith((last_layer, "shortcut.", "intervals.")):
                arrays[name] = np.split(array, len(self.head[-1].get_parameter("bias")))[target].copy()
        arrays["table"] = arrays["table"][columns]
        arrays[f"{last_layer}bias" if self.intervals is None else "intervals.bias"] += offsets
        return arrays


def load_members(
    arrays: NamedArrays, feature_count: int, config: NetworkConfig, device: str = "cpu"
) -> list[PredictionNetwork]:
    """Return the networks of a saved ensemble, whose weight names start with the member index, as in `0.table`."""
    validate_device(device)
    members = []
    for weights in split_components(arrays):
        interval_count = len(weights["intervals.bias"]) if "intervals.bias" in weights else 1
        with torch.device("meta"):
            member = PredictionNetwork(feature_count, 1, interval_count, config)
        tensors = {name: torch.tensor(weights[name], device=device) for name in member.state_dict()}
        member.load_state_dict(tensors, assign=True)
        members.append(member)
    return members


def build_predictor(members: Sequence[PredictionNetwork]) -> Predictor:
    """Return a function that gives the ensemble's mean logit, or a column of them for each of several intervals."""

    def predict_mean_logits(matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> NDArray[Any]:
        logits = np.mean([member.predict_logits(matrix, ablations) for member in members], axis=0)
        return logits if logits.shape[1] > 1 else logits[:, 0]

    return predict_mean_logits

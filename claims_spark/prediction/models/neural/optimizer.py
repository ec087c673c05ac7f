"""Adam through torch's functional interface. `torch.optim.Adam` imports torch's compiler, which takes two seconds."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

# torch's defaults, which the functional interface does not have.
_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8


class Adam(nn.Module):
    """A fused Adam optimizer of the `trained` parameters. It is a module so that `state_dict` holds its state."""

    def __init__(self, trained: Sequence[Tensor], learning_rate: float) -> None:
        super().__init__()
        self._trained = tuple(trained)
        self._learning_rate = learning_rate
        self.means = nn.ParameterList(map(torch.zeros_like, trained))
        self.mean_squares = nn.ParameterList(map(torch.zeros_like, trained))
        self.step_counts = nn.ParameterList(torch.zeros((), device=tensor.device) for tensor in trained)
        self.requires_grad_(False)

    @torch.no_grad()
    def step(self) -> None:
        """Update the trained parameters, each of which must have a gradient."""
        adam(
            params=list(self._trained),
            grads=[cast(Tensor, parameter.grad) for parameter in self._trained],
            exp_avgs=list(self.means),
            exp_avg_sqs=list(self.mean_squares),
            max_exp_avg_sqs=[],
            state_steps=list(self.step_counts),
            fused=True,
            amsgrad=False,
            beta1=_BETA1,
            beta2=_BETA2,
            lr=self._learning_rate,
            weight_decay=0,
            eps=_EPSILON,
            maximize=False,
        )

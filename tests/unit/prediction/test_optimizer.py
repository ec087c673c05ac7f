"""The functional Adam, against `torch.optim.Adam`."""

import pytest
import torch

from claims_spark.prediction.models.neural.optimizer import Adam


@pytest.mark.slow
def test_steps_match_torch_optimizer():
    generator = torch.Generator().manual_seed(0)
    actual = [torch.randn(shape, generator=generator, requires_grad=True) for shape in [(4, 3), (3,)]]
    expected = [parameter.detach().clone().requires_grad_() for parameter in actual]
    optimizers = [Adam(actual, 0.01), torch.optim.Adam(expected, lr=0.01)]

    for _ in range(5):
        for first, second in zip(actual, expected, strict=True):
            first.grad = torch.randn(first.shape, generator=generator)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()

    torch.testing.assert_close(actual, expected)

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from streamtts.ops.device import pick_ops


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(0.8, 30, 0.8), (0.5, 3, 1), (1.7, 0, 0.6), (1, 0, 1)])
def test_the_distribution_is_that_of_transformers(temperature, top_k, top_p, kernels):
    """An even grid of draws gives each token its probability, to within one draw."""
    logits, draws = torch.randn(1, 50, generator=torch.Generator().manual_seed(0)) * 2, 4000
    wanted = TemperatureLogitsWarper(float(temperature))(None, logits)
    wanted = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 50)(None, wanted)).softmax(-1)[0]
    settings, grid = torch.tensor([[temperature, top_k, top_p]]).float().T, (torch.arange(draws) + 0.5) / draws
    drawn = pick_ops(torch.device("cpu"), kernels).sample(logits.expand(1, draws, -1), grid[None], *settings, False)
    torch.testing.assert_close(drawn[0].bincount(minlength=50) / draws, wanted, rtol=0, atol=1.1 / draws)

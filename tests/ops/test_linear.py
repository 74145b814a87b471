import pytest
import torch

from tests.helpers import randomise
from vitswin_mm.ops.linear import plain_linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(0, 5, 48), (1, 1, 48), (2, 9, 48), (2, 21, 23, 48)], ids=str)
def test_small_and_large_inputs_give_what_the_layer_does(shape, bias):
    layer = randomise(torch.nn.Linear(48, 80, bias))
    x, upstream = torch.randn(shape, requires_grad=True), torch.randn(*shape[:-1], 80)
    ours, expected = (
        [output, *torch.autograd.grad(output, [x, *layer.parameters()], upstream)]
        for output in (plain_linear(x, layer), layer(x))
    )
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)

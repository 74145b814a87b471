"""The feed-forward branch of a block."""

from torch import Tensor, nn

from ..ops.backend import Backend
from ..ops.branch import Residual, mlp_residual


class Mlp(nn.Module):
    """Two Linear layers around an activation. A `gated` activation halves its input's width."""

    def __init__(
        self,
        channels: int,
        hidden_channels: int,
        activation: nn.Module,
        drop_rate: float = 0.0,
        bias: bool = True,
        gated: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, hidden_channels * (2 if gated else 1), bias)
        self.act = activation
        self.fc2 = nn.Linear(hidden_channels, channels, bias)
        self.drop_rate = drop_rate
        self.backend = backend

    def forward(self, x: Tensor, residual: Residual) -> Tensor:
        dropout = self.drop_rate if self.training else 0.0
        return mlp_residual(x, self.fc1, self.act, self.fc2, residual, dropout, self.backend)

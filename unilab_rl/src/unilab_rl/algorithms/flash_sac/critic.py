"""Two categorical critics, evaluated together."""

import torch
from torch import Tensor, nn

from unilab_rl.algorithms.flash_sac.config import CriticCfg
from unilab_rl.algorithms.flash_sac.layers import Head, Trunk, project


class Critics(nn.Module):
    atoms: Tensor

    def __init__(self, cfg: CriticCfg, input_size: int) -> None:
        super().__init__()
        self.trunk = Trunk(input_size, cfg.width, cfg.blocks, members=2)
        self.head = Head(cfg.width, cfg.atoms, members=2)
        self._bound = cfg.value_bound
        atoms = torch.linspace(-cfg.value_bound, cfg.value_bound, cfg.atoms)
        self.register_buffer("atoms", atoms.unsqueeze(-1), persistent=False)
        project(self)

    def forward(self, inputs: Tensor, rows: slice = slice(None)) -> Tensor:
        """Logits, (2, atoms, rows), for (batch, observation and action) inputs."""
        return self.head(self.trunk(inputs, rows)).float()

    def value(self, probabilities: Tensor) -> Tensor:
        """(2, atoms, batch) to Q, (2, batch)."""
        return (probabilities * self.atoms).sum(1)

    def project_onto_atoms(self, values: Tensor, probabilities: Tensor) -> Tensor:
        """Share each value's probability between the two nearest atoms. All are (atoms, batch)."""
        last = len(self.atoms) - 1
        position = ((values + self._bound) * (last / (2 * self._bound))).clamp(0, last)
        lower = position.floor()
        upper_share = probabilities * (position - lower)
        index = lower.long().clamp(0, last)  # NaN must reach the loss, not an index
        target = torch.zeros_like(probabilities).scatter_add_(0, index, probabilities - upper_share)
        return target.scatter_add_(0, (index + 1).clamp_max(last), upper_share)

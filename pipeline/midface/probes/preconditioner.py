"""Approximate a feature matrix's covariance, to precondition conjugate gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from midface.probes.matrix import StandardizedMatrix

_LOW_SKETCH_RANK = 256
_HIGH_SKETCH_RANK = 512
_MAX_LOW_RANK_ROWS = 32 * _HIGH_SKETCH_RANK
_SKETCH_ROWS_PER_RANK = 16


@dataclass(frozen=True)
class Preconditioner:
    """A low-rank approximation of the features' covariance.

    Attributes:
        eigenvectors: `(width, rank)`, the leading ones.
        eigenvalues: `(rank,)`, in ascending order.
        tail_eigenvalue: The scalar that replaces all other eigenvalues.
    """

    eigenvectors: Tensor
    eigenvalues: Tensor
    tail_eigenvalue: Tensor

    @classmethod
    def from_features(cls, features: StandardizedMatrix) -> "Preconditioner":
        """Sketch the covariance of a sample of the rows of `features`."""
        # A randomized sketch costs rows x width x rank. The full eigendecomposition would
        # cost rows x width^2 + width^3, more than it saves in steps.
        row_count, width = features.shape
        max_rank = _HIGH_SKETCH_RANK if row_count > _MAX_LOW_RANK_ROWS else _LOW_SKETCH_RANK
        rank = min(max_rank, row_count, width)
        gaussian = torch.randn(width, rank, generator=torch.Generator().manual_seed(0))
        sample = features.sample_rows(_SKETCH_ROWS_PER_RANK * rank)
        basis = torch.linalg.qr(((gaussian.T.to(sample) @ sample.T) @ sample).T.float()).Q
        projected = (sample @ basis.to(sample)).float()
        eigenvalues, rotation = torch.linalg.eigh((projected.T @ projected).double() / len(sample))
        eigenvalues = eigenvalues.clamp(min=0).float()
        return cls(basis @ rotation.float(), eigenvalues, eigenvalues[0])

    def apply_inverse(self, gradient: Tensor, scale: Tensor) -> Tensor:
        """Apply `(I + scale * covariance)^-1` to each row. The bias has a variance of 1."""
        weight_gradient, bias_gradient = gradient[:, :-1], gradient[:, -1:]
        tail_factor = 1 / (1 + scale * self.tail_eigenvalue)
        leading_factors = 1 / (1 + scale * self.eigenvalues) - tail_factor
        leading = (weight_gradient @ self.eigenvectors) * leading_factors
        weight_step = leading @ self.eigenvectors.T + weight_gradient * tail_factor
        return torch.cat([weight_step, bias_gradient / (1 + scale)], dim=1)

"""Mean, deviation and range for each channel, computed in parts and merged."""

from dataclasses import dataclass

import numpy as np

# The most uint8 rows whose squares still add up inside a uint32.
_EXACT_ROWS = 2**16
_WIDE_ROW = 512


@dataclass(frozen=True)
class Moments:
    """Arrays end in a channel axis; any axes before it are separate groups of equal `count`."""

    count: int
    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def std(self) -> np.ndarray:
        # Rounding must not give a constant channel a tiny deviation to divide by.
        is_constant = np.isclose(self.low, self.high, rtol=2**-50, atol=0)
        return np.where(is_constant, 0.0, np.sqrt(self.variance))

    @staticmethod
    def of(values: np.ndarray, channels: int) -> Moments:
        """The moments of flat rows, `[..., rows, size]`, whose channels alternate fastest."""
        together = _WIDE_ROW // values.shape[-1]
        if values.ndim == 2 and 1 < together <= len(values):  # NumPy is slow on short rows.
            cut = len(values) - len(values) % together
            moments = Moments.of(values[:cut].reshape(cut // together, -1), channels)
            return moments + Moments.of(values[cut:], channels) if cut < len(values) else moments
        count = values.shape[-2] * values.shape[-1] // channels

        def fold(per_position: np.ndarray) -> np.ndarray:
            return per_position.reshape(*per_position.shape[:-1], -1, channels)

        # Rows are reduced first, which NumPy vectorises whatever the number of channels.
        if values.dtype == np.uint8 and values.shape[-2] <= _EXACT_ROWS:
            mean = fold(values.sum(-2, np.uint32)).sum(-2) / count
            squares = np.square(values, dtype=np.uint16).sum(-2, np.uint32)
            variance = np.maximum(fold(squares).sum(-2) / count - mean**2, 0)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                mean = fold(values.sum(-2, np.float64)).sum(-2) / count
                centred = values - np.tile(mean, values.shape[-1] // channels)[..., None, :]
                variance = fold(np.square(centred, out=centred).sum(-2)).sum(-2) / count
        low, high = fold(values.min(-2)).min(-2), fold(values.max(-2)).max(-2)
        return Moments(count, mean, variance, low, high)

    def __add__(self, other: Moments) -> Moments:
        """The moments of both parts together (Chan, Golub and LeVeque, 1979)."""
        count = self.count + other.count
        share = other.count / count
        step = other.mean - self.mean
        return Moments(
            count,
            self.mean + share * step,
            (1 - share) * (self.variance + share * step**2) + share * other.variance,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

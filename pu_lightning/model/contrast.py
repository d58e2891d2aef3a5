"""Which values are black and which white, in images that have more than 8 bits."""

import math
from collections.abc import Sequence

import numpy as np

Range = tuple[float, float]

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_NO_DATA = (-9999, -32768)  # What maps commonly hold where nothing was measured.
_SAMPLED_VALUES = 2**16


def kind_of(values: np.ndarray) -> str:
    """A source may mix counts from a sensor with their normalised copies, so each kind has its range."""
    return "float" if values.dtype.kind == "f" else "integer"


def range_of(values: np.ndarray) -> Range | None:
    """Without its few hottest and deadest pixels. None if it has no valid value."""
    stride = max(math.isqrt(values.size // _SAMPLED_VALUES), 1)
    sample = values[::stride, ::stride].astype(np.float64).ravel()
    sample = sample[(np.abs(sample) < 1e30) & ~np.isin(sample, _NO_DATA)]  # The comparison also drops NaN.
    if not len(sample):
        return None
    low, high = np.quantile(sample, [0.001, 0.999], method="nearest").tolist()
    return (low, high) if low < high else (sample.min().item(), sample.max().item())


def common_range(ranges: Sequence[Range]) -> Range:
    """One scale for many images, in round numbers, so that a few more images seldom change it."""
    lows, highs = zip(*ranges, strict=True)
    low, high = np.quantile(lows, 0.02, method="nearest").item(), np.quantile(highs, 0.98, method="nearest").item()
    for white in _USUAL_WHITES:
        if 0 <= low <= high <= white and high - low >= white / 2:
            return 0.0, float(white)
    if low == high:
        return low - 1, high + 1
    step = 2.0 ** math.floor(math.log2((high - low) / 4))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def range_by_type(values: np.ndarray) -> Range:
    """The guess with which models of format 1 were trained."""
    peak = np.nan_to_num(values).max()
    if values.dtype == np.uint16 or peak > 255:
        return 0, 65535
    return 0, 1 if kind_of(values) == "float" and peak < 2 else 255


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """NaN becomes black."""
    as_floats = values.astype(np.result_type(values.dtype, np.float32)).clip(black, white)
    return np.nan_to_num((as_floats - black) / (white - black) * 255).round().astype(np.uint8)

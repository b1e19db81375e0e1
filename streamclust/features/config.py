"""The settings of a feature extractor. Every model records the ones that it was trained with."""

import math

import msgspec

from streamclust.core.errors import StreamclustError
from streamclust.core.units import SAMPLE_RATE


class MfccConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are the classic preset: c1 to c12 with deltas and delta-deltas, 36 values.

    `first_coefficient` is 0 to include c0, which follows the gain. `deltas` is how many times the delta is taken,
    over `delta_width` frames on each side. `dynamic_range_db` floors each band at that many dB below its frame's mean,
    so that bands emptied by a codec or a telephone line do not dominate the cepstrum. With a `wavelet` (a PyWavelets
    name), the chain runs on the approximation band of `wavelet_level`, at `sample_rate / 2**wavelet_level`.
    """

    sample_rate: int = SAMPLE_RATE
    frame_length_ms: float = 25.0
    frame_shift_ms: float = 10.0
    preemphasis: float = 0.97
    mel_bands: int = 26
    low_hz: float = 60.0
    high_hz: float = 7600.0
    dynamic_range_db: float | None = 45.0
    first_coefficient: int = 1
    coefficients: int = 12
    deltas: int = 2
    delta_width: int = 2
    wavelet: str | None = None
    wavelet_level: int = 1

    def __post_init__(self) -> None:
        for is_valid, rule in (
            (1 <= self.wavelet_level <= 4, "wavelet_level must be 1 to 4"),
            (0 <= self.deltas <= 2 and 1 <= self.delta_width <= 10, "deltas must be 0 to 2 and delta_width 1 to 10"),
            (
                self.first_coefficient >= 0 and self.coefficients >= 1,
                "first_coefficient must be >= 0 and coefficients >= 1",
            ),
            (
                self.first_coefficient + self.coefficients <= self.mel_bands <= 256,
                "first_coefficient + coefficients must be <= mel_bands <= 256",
            ),
        ):
            if not is_valid:
                raise StreamclustError(f"invalid feature settings: {rule}")
        if not (1 <= self.frame_shift <= self.frame_length <= 8192 and self.frame_length >= 16):
            raise StreamclustError(
                "invalid feature settings: frame_length must be 16 to 8192 samples, and >= frame_shift"
            )
        if not 0 <= self.low_hz < min(self.high_hz, self.band_rate / 2):
            raise StreamclustError("invalid feature settings: low_hz must be below high_hz and band_rate / 2")

    @property
    def band_rate(self) -> float:
        """The rate of the samples that are cut into frames."""
        return self.sample_rate / (2**self.wavelet_level if self.wavelet else 1)

    @property
    def frame_length(self) -> int:
        """Samples in a frame, at `band_rate`."""
        return round(self.band_rate * self.frame_length_ms / 1000)

    @property
    def frame_shift(self) -> int:
        """Samples from one frame to the next, at `band_rate`."""
        return round(self.band_rate * self.frame_shift_ms / 1000)

    @property
    def fft_size(self) -> int:
        """The frame's length, rounded up to a power of two."""
        return int(2 ** math.ceil(math.log2(self.frame_length)))

    @property
    def values(self) -> int:
        """Values in a frame of features."""
        return self.coefficients * (1 + self.deltas)

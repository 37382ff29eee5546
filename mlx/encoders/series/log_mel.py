"""Audio as a log-mel spectrogram."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LogMel(nn.Module):
    """[batch, channels, samples] -> [batch, channels * bands, frames], with frame i centred on sample i * hop.

    The Fourier transform is a convolution, which ONNX runtimes all have.

    Args:
        window, hop: In samples.
        floor: Is added to the power before its logarithm is taken.
    """

    def __init__(self, rate: float, bands: int, window: int, hop: int, floor: float) -> None:
        super().__init__()
        self.hop, self.floor = hop, floor
        samples, frequencies = np.arange(window | 1), np.fft.rfftfreq(window | 1, 1 / rate)
        waves = np.exp(-2j * np.pi * np.outer(frequencies / rate, samples)) * np.hanning(len(samples))
        self.register_buffer("waves", torch.tensor(np.vstack([waves.real, waves.imag])[:, None]).float(), False)
        edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), bands + 2))  # Evenly spaced in mels.
        triangles = [np.interp(frequencies, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
        self.register_buffer("filters", torch.tensor(np.array(triangles)).float(), False)

    def forward(self, audio: Tensor) -> Tensor:
        waves = self.get_buffer("waves")
        parts = F.conv1d(audio.flatten(0, 1)[:, None], waves, stride=self.hop, padding=waves.shape[2] // 2)
        real, imaginary = parts.square().chunk(2, dim=1)
        bands = (self.get_buffer("filters") @ (real + imaginary) + self.floor).log()
        return bands.unflatten(0, (-1, audio.shape[1])).flatten(1, 2)

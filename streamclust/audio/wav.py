"""Workarounds for two kinds of WAV file that FFmpeg would decode as noise, without an error."""

from collections.abc import Callable

import av
import numpy as np


def select_packet_decoder(stream: av.AudioStream, magic: bytes) -> Callable[[av.Packet], list[av.AudioFrame]]:
    """Return the function that decodes the packets of `stream`: its own decoder, unless that is known to be wrong.

    `magic` is the source's first four bytes.
    """
    codec = stream.codec_context
    if codec.name == "pcm_f24le":
        # FFmpeg takes 24 bits in 4 bytes for a rare float format. Recorders, arecord among them, mean integers.
        integer_codec = create_pcm_decoder("pcm_s32le", codec.sample_rate, codec.layout)
        return lambda packet: integer_codec.decode(_left_justify_samples(packet)) if packet.size else []
    if codec.name in ("pcm_s16le", "pcm_s24le", "pcm_s32le") and magic == b"RIFX":
        return create_pcm_decoder(f"{codec.name[:-2]}be", codec.sample_rate, codec.layout).decode
    return codec.decode


def create_pcm_decoder(name: str, sample_rate: int, layout: av.AudioLayout) -> av.AudioCodecContext:
    codec = av.AudioCodecContext.create(name, "r")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate = sample_rate
    codec.layout = layout
    return codec


def _left_justify_samples(packet: av.Packet) -> av.Packet:
    """Move 24-bit samples to the high bytes of 32. The standard pads the low byte, but ALSA the high byte."""
    samples = np.frombuffer(bytes(packet), "<u4", packet.size // 4)
    return av.Packet((samples << 8).astype("<u4").tobytes()) if (samples & 0xFF).any() else packet

"""WAV files with arbitrary header fields."""

import struct


def build_wav(data, *, rate=16000, bits=16, width=2, order="<", size=None):
    size = len(data) if size is None else size
    layout = struct.pack(f"{order}IHHIIHH", 16, 1, 1, rate, rate * width, width, bits)
    riff = (b"RIFX" if order == ">" else b"RIFF") + struct.pack(f"{order}I", min(size + 36, 2**32 - 1))
    return riff + b"WAVEfmt " + layout + b"data" + struct.pack(f"{order}I", size) + data


def quantize_samples(samples, dtype="<i2", bits=16):
    return (samples * 2 ** (bits - 1)).astype(dtype).tobytes()

"""Video files with any number of audio tracks, written by PyAV."""

import av
import numpy as np
from av.stream import Disposition


def write_video(
    path, *tracks, seconds=4, delay=0.0, side=32, default=None, codec="aac", video="mpeg4", rate=16000, **open_options
):
    """Write random video at 5 frames a second, with mono `tracks` that start after `delay` seconds."""
    rng = np.random.default_rng(0)
    with av.open(f"file:{path}", "w", **open_options) as container:
        video_stream = (
            container.add_stream(video, 5, width=side, height=side, bit_rate=side**2 * 20) if seconds else None
        )
        audio_streams = [container.add_stream(codec, rate, layout="mono") for _ in tracks]
        for number, audio_stream in enumerate(audio_streams, 1):
            audio_stream.metadata["title"] = f"Person {number}"
            audio_stream.disposition = Disposition.default if number == default else Disposition(0)
        step, first = rate // 5, round(delay * rate)
        for count in range(max(seconds * 5, *(-(-(first + len(track)) // step) for track in tracks))):
            if count < seconds * 5:
                frame = av.VideoFrame.from_ndarray(rng.integers(0, 255, (side, side, 3), np.uint8))
                frame.pts = count
                container.mux(video_stream.encode(frame))
            for audio_stream, track in zip(audio_streams, tracks, strict=True):
                start = max(0, count * step - first)
                if len(part := track[start : max(0, (count + 1) * step - first)]):
                    frame = av.AudioFrame.from_ndarray(np.float32(part).reshape(1, -1), "flt", "mono")
                    frame.sample_rate, frame.pts = rate, first + start
                    container.mux(audio_stream.encode(frame))
        for stream in container.streams:
            container.mux(stream.encode(None))
    return path

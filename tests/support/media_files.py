"""Audio and video files as phones and browsers save them."""

import numpy as np
import pytest

CODECS = {".m4a": "aac", ".mp4": "aac", ".webm": "libopus", ".mkv": "flac", ".aac": "aac"}
RATE = 48000


def save(path, samples, video_seconds=0, suffix=None, **options):
    """`samples` are (channels, n) or (n,) at 48 kHz, or None for a video with no sound."""
    av = pytest.importorskip("av")
    suffix = suffix or path.suffix.lower()
    kind = {".m4a": "ipod", ".mkv": "matroska", ".aac": "adts"}.get(suffix, suffix[1:])
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", kind, options) as file:
        if samples is not None:
            samples = np.atleast_2d(samples).astype(np.float32)
            layout = "mono" if len(samples) == 1 else "stereo"
            sound = file.add_stream(CODECS[suffix], RATE, layout=layout)
        if video_seconds:
            video = file.add_stream("mpeg4", 1, width=16, height=16)
            for _ in range(video_seconds):
                black = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                file.mux(video.encode(black))
            file.mux(video.encode())
        if samples is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
            frame.rate, frame.pts = RATE, 0
            file.mux([*sound.encode(frame), *sound.encode()])
    return path


def save_timed(path, stretches, video=(), codec="aac", rate=16000, stamp=None, tags=(), **options):
    """Each stretch is (start, samples), with no packet between two. `video` is its start and end.

    `stamp` takes a packet's time, and gives the one to write in its place.
    """
    av = pytest.importorskip("av")
    kind = {".mkv": "matroska", ".mts": "mpegts"}.get(path.suffix, path.suffix[1:])
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", kind, options) as file:
        file.metadata.update(tags)
        sound, packets = file.add_stream(codec, rate, layout="mono"), []
        whole = np.concatenate([samples for _, samples in stretches]).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(whole[None], "fltp", "mono")
        frame.rate, frame.pts = rate, 0
        if video:
            picture = file.add_stream("mpeg2video", 5, width=16, height=16)
            for step in range(round(5 * video[0]), round(5 * video[1])):
                black = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                black.pts = step
                packets += picture.encode(black)
            packets += picture.encode()
        firsts = np.cumsum([0, *(len(samples) for _, samples in stretches[:-1])])
        for packet in [*sound.encode(frame), *sound.encode()]:
            stretch = max(0, firsts.searchsorted(packet.pts, "right") - 1)
            time = stretches[stretch][0] + (packet.pts - firsts[stretch]) / rate
            packet.pts = packet.dts = round((stamp or float)(time) * rate)
            packets.append(packet)
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def sweep(seconds, rate=RATE):
    times = np.arange(round(seconds * rate)) / rate
    return np.sin(2 * np.pi * (200 + 40 * times) * times) / 2

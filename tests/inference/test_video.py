from fractions import Fraction

import av
import numpy as np
import pytest

from densecap_d2 import DenseCapError
from densecap_d2.inference.video import read_video, write_video

FRAMES = np.random.default_rng(0).integers(256, size=(20, 48, 64, 3), dtype=np.uint8)
SUFFIXES = [".avi", ".mkv", ".mp4"]


def record(path, times=range(20), seconds_of_sound=0, rotation=0):
    """`times` are in tenths of a second."""
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as file:
        video = file.add_stream("mpeg4", 10, width=64, height=48)
        if rotation:
            video.set_display_rotation(rotation)
        sound = seconds_of_sound and file.add_stream("mp2", 48000, layout="mono")
        for time, pixels in zip(times, FRAMES, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 10)
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if sound:
            silence = np.zeros((1, 48000 * seconds_of_sound), np.int16)
            frame = av.AudioFrame.from_ndarray(silence, "s16", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            file.mux([*sound.encode(frame), *sound.encode()])
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "options", [{}, {"seconds_of_sound": 5}, {"times": [*range(10), *range(30, 60, 3)]}]
)
def test_a_whole_video_is_not_taken_for_a_cut_one(suffix, options, tmp_path):
    frames = read_video(record(tmp_path / f"a{suffix}", **options), 1)
    assert [number for _, number, _ in frames] == list(range(20))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_video_cut_anywhere_is_refused_after_its_first_frames(suffix, tmp_path):
    path = record(tmp_path / f"a{suffix}")
    data, first = path.read_bytes(), next(read_video(path, 1))[0]
    for share in np.random.default_rng(0).uniform(0, 0.85, 20):
        path.write_bytes(data[: int(share * len(data))])
        read = []
        with pytest.raises(DenseCapError, match="cut short") as refusal:
            for bgr, _, _ in read_video(path, 1):
                read.append(bgr)
        if len(read) > 1:
            refusal.match(f" {len(read)} of (its|about) 20 frames")
            assert (read[0] == first).all()


def test_a_phones_video_is_turned_upright(tmp_path):
    plain, turned = (
        next(read_video(record(tmp_path / "a.mp4", rotation=r), 1))[0] for r in (0, -90)
    )
    assert (turned == np.rot90(plain, -1)).all()


@pytest.mark.parametrize(("suffix", "fps"), [(".mp4", 30000 / 1001), (".mov", 0.025), (".avi", 12)])
def test_a_written_video_keeps_its_colours_and_rate(suffix, fps, tmp_path):
    with write_video(path := tmp_path / f"a{suffix}", fps) as write:
        for _ in range(3):
            write(np.full((45, 63, 3), (200, 100, 20), np.uint8))
    *_, (bgr, number, rate) = read_video(path, 1)
    assert (bgr.shape, number, rate) == ((45, 63, 3), 2, pytest.approx(fps))
    assert bgr[20, 30].tolist() == pytest.approx([20, 100, 200], abs=6)

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import run, write_picture
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.io.video import read_video
from densecap_d2.io.video_writer import write_video

FRAMES = np.random.default_rng(0).integers(256, size=(20, 48, 64, 3), dtype=np.uint8)
SUFFIXES = [".avi", ".mkv", ".mp4"]


def record(path, times=range(20), seconds_of_sound=0, rotation=0, mirrored=False, aspect=1):
    """`times` are in tenths of a second."""
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as file:
        video = file.add_stream("mpeg4", 10, width=64, height=48)
        video.codec_context.sample_aspect_ratio = Fraction(aspect)
        if rotation or mirrored:
            video.set_display_rotation(rotation, hflip=mirrored)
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
    assert [number for _, number, *_ in frames] == list(range(20))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_video_cut_anywhere_is_refused_after_its_first_frames(suffix, tmp_path):
    path = record(tmp_path / f"a{suffix}")
    data, first = path.read_bytes(), next(read_video(path, 1))[0]
    for share in np.random.default_rng(0).uniform(0, 0.85, 20):
        path.write_bytes(data[: int(share * len(data))])
        read = []
        with pytest.raises(DenseCapError, match="cut short") as refusal:
            for bgr, *_ in read_video(path, 1):
                read.append(bgr)
        if len(read) > 1:
            refusal.match(f" {len(read)} of (its|about) 20 frames")
            assert (read[0] == first).all()


def test_an_avi_may_end_in_empty_ticks(tmp_path):
    with av.open(tmp_path / "a.avi", "w") as file:
        video = file.add_stream("mjpeg", 10, width=64, height=48, pix_fmt="yuvj420p")
        for pixels in FRAMES[:3]:
            file.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        empty = av.Packet(b"")
        empty.stream, empty.pts, empty.dts, empty.time_base = video, 30, 30, Fraction(1, 10)
        file.mux(empty)
    with av.open(tmp_path / "a.avi") as file:
        assert file.streams.video[0].frames > 20
    assert len(list(read_video(tmp_path / "a.avi", 1))) == 3


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, -90, 180])
def test_a_video_is_turned_and_mirrored_as_it_is_played(rotation, mirrored, tmp_path):
    plain = next(read_video(record(tmp_path / "a.mp4"), 1)).bgr
    played = next(read_video(record(tmp_path / "a.mp4", rotation=rotation, mirrored=mirrored), 1))
    assert (played.bgr == np.rot90(plain, rotation // 90)[:, :: -1 if mirrored else 1]).all()


@pytest.mark.parametrize(("rotation", "aspect"), [(0, Fraction(4, 3)), (90, Fraction(3, 4))])
def test_a_drawn_video_keeps_timing_pixel_shape_and_sound(rotation, aspect, model_file, tmp_path):
    times = [*range(10), *range(30, 60, 3)]
    video = record(tmp_path / "a.mp4", times, 6, rotation, aspect=Fraction(4, 3))
    run("predict", video, "--model", model_file, "--frame-stride", 7, "--output", tmp_path / "out")
    shown = [frame.time for frame in read_video(tmp_path / "out/a.mp4", 1)]
    assert shown == pytest.approx([0, 0.7, 4.2], abs=0.03)
    with av.open(tmp_path / "out/a.mp4") as drawn:
        assert drawn.streams.video[0].sample_aspect_ratio == aspect
        seconds = sum(frame.samples / frame.sample_rate for frame in drawn.decode(audio=0))
    assert seconds == pytest.approx(6, abs=0.1)


def test_all_in_a_folder_is_read_or_counted(model_file, tmp_path, capsys):
    write_picture(tmp_path / "elsewhere/camera.HIF", format="HEIF")
    write_picture(tmp_path / "in/still.gif")
    (tmp_path / "in/linked").symlink_to("../elsewhere")
    (tmp_path / "in/up").symlink_to("..")
    for name in ("phone.3gp", "camcorder.MTS"):
        record(tmp_path / "in" / name)
    first, *others = map(Image.fromarray, FRAMES[:11])
    for name in ("a.gif", "a.png", "a.webp", "pages.tif"):
        first.save(tmp_path / "in" / name, save_all=True, append_images=others, duration=50)
    for name in ("1.CR2", "2.cr2", ".hidden.jpg", ".DS_Store"):
        (tmp_path / "in" / name).touch()
    outputs = "--jsonl", tmp_path / "a.jsonl", "--html", tmp_path / "a.html"
    options = "--model", model_file, "--top-k", 1, "--frame-stride", 10
    run("predict", tmp_path / "in", *options, *outputs)

    lines = map(json.loads, outputs[1].read_text().splitlines())
    read = [(Path(line["file_name"]).name, line.get("frame")) for line in lines]
    moving = "a.gif", "a.png", "a.webp", "camcorder.MTS", "phone.3gp"
    still = [(name, None) for name in ("camera.HIF", "pages.tif", "still.gif")]
    assert sorted(read) == sorted(still + [(name, frame) for name in moving for frame in (0, 10)])
    messages, counts = capsys.readouterr().err, "2 .cr2, 1 hidden, 1 links to a folder above."
    assert counts in messages and counts in outputs[3].read_text()
    assert "pages.tif has 11 frames or pages, and only the first is read" in messages
    assert [frame.time for frame in read_video(tmp_path / "in/a.gif", 5)] == pytest.approx(
        [0, 0.25, 0.5]
    )


@pytest.mark.parametrize(("suffix", "fps"), [(".mp4", 30000 / 1001), (".mov", 0.025), (".avi", 12)])
def test_a_written_video_keeps_its_colours_and_rate(suffix, fps, tmp_path):
    with write_video(path := tmp_path / f"a{suffix}", fps) as write:
        for _ in range(3):
            write(np.full((45, 63, 3), (200, 100, 20), np.uint8))
    *_, (bgr, number, rate, _) = read_video(path, 1)
    assert (bgr.shape, number, rate) == ((45, 63, 3), 2, pytest.approx(fps))
    assert bgr[20, 30].tolist() == pytest.approx([20, 100, 200], abs=6)

"""ROS bags written by rosbags' own writers, and image messages in each encoding."""

import re
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from gearshift.footage import find_clips, open_source, pixels_of
from gearshift.runtime.support.errors import FootageError, UsageError
from tests.footage.making import BAG_START_S, index_of, picture, write_bag

BGR = np.full((8, 12, 3), (40, 120, 200), np.uint8)
Y, U, V = 132, 81, 167  # the same colour in BT.601


def raw(encoding, rows, padding=0, height=8, big_endian=False):
    rows = np.ascontiguousarray(rows).view(np.uint8).reshape(len(rows), -1)
    rows = np.pad(rows, [(0, 0), (0, padding)], constant_values=255)
    fields = {"height": height, "width": 12, "step": rows.shape[1], "is_bigendian": big_endian}
    return SimpleNamespace(encoding=encoding, data=rows.tobytes(), **fields)


def mosaic(pattern):
    return np.tile(np.array([BGR[0, 0, "bgr".index(colour)] for colour in pattern]).reshape(2, 2), (4, 6))


def repeated(values, rows, times):
    return np.tile(np.array(values, np.uint8), (rows, times))


ENCODED = {
    "bgr8": BGR,
    "8UC3": BGR,
    "rgb8": BGR[..., ::-1],
    "bgra8": np.dstack([BGR, BGR[..., 0]]),
    "rgba8": np.dstack([BGR[..., ::-1], BGR[..., 0]]),
    "rgb16": BGR[..., ::-1].astype("<u2") << 8,
    "bayer_rggb16": mosaic("rggb").astype("<u2") << 8,
    "yuv422": repeated([U, Y, V, Y], 8, 6),
    "yuv422_yuy2": repeated([Y, U, Y, V], 8, 6),
    "nv12": np.vstack([repeated([Y], 8, 12), repeated([U, V], 4, 6)]),
    "nv21": np.vstack([repeated([Y], 8, 12), repeated([V, U], 4, 6)]),
} | {f"bayer_{pattern}8": mosaic(pattern) for pattern in ["rggb", "bggr", "gbrg", "grbg"]}


@pytest.mark.parametrize("encoding", ENCODED)
def test_each_encoding_gives_the_same_colour_with_or_without_row_padding(encoding):
    for padding in [0, 5]:
        pixels = pixels_of(raw(encoding, ENCODED[encoding], padding))
        assert pixels.dtype == np.uint8 and pixels.flags.writeable
        np.testing.assert_allclose(pixels.astype(int), BGR, atol=3)


@pytest.mark.parametrize("order", "<>")
def test_mono16_in_either_byte_order(order):
    assert (pixels_of(raw("mono16", np.full((8, 12), 0x6402, order + "u2"), big_endian=order == ">")) == 0x64).all()


@pytest.mark.parametrize(
    ("described", "stored"),
    [("png", BGR), ("rgb8; png compressed bgr8", BGR), ("bayer_grbg8; png compressed ", mosaic("grbg"))],
)
def test_compressed_images(described, stored):
    message = SimpleNamespace(format=described, data=cv2.imencode(".png", stored)[1].tobytes())
    np.testing.assert_array_equal(pixels_of(message), BGR)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (raw("32FC1", BGR), "depth"),
        (raw("16UC1", BGR), "depth"),
        (raw("bgr8", BGR, height=9), "288 bytes"),
        (SimpleNamespace(format="h264", data=b"abc"), "h264"),
        (SimpleNamespace(format="jpeg", data=b""), "jpeg"),
    ],
)
def test_unusable_messages_name_their_cause(message, cause):
    with pytest.raises(FootageError, match=cause):
        pixels_of(message)


def pictures(count=6):
    return [picture(index) for index in range(count)]


def as_humble_wrote_it(bag):
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database:
        database.executescript(
            "DROP TABLE message_definitions; ALTER TABLE topics DROP COLUMN type_description_hash;"
            "UPDATE schema SET schema_version = 3, ros_distro = 'humble';"
        )
    described = (bag / "metadata.yaml").read_text().replace("version: 8", "version: 5")
    (bag / "metadata.yaml").write_text(re.sub(r" *type_description_hash:\s+\w+\n", "", described))
    return bag


BAGS = {
    "ros1": lambda at: write_bag(at / "run.bag", pictures()),
    "mcap folder": lambda at: write_bag(at / "run", pictures(), storage="MCAP", topics=["/camera/compressed"]),
    "mcap file": lambda at: next(write_bag(at / "run", pictures(), storage="MCAP").glob("*.mcap")),
    "humble": lambda at: as_humble_wrote_it(write_bag(at / "run", pictures())),
    "humble file": lambda at: next(as_humble_wrote_it(write_bag(at / "run", pictures())).glob("*.db3")),
}


@pytest.mark.parametrize("kind", BAGS)
def test_a_bag_gives_every_image_at_the_time_in_its_header(tmp_path, kind):
    with open_source(BAGS[kind](tmp_path)) as source:
        frames = list(source)
    assert (source.fps, source.frame_count, source.live) == (10, 6, False)
    assert [index_of(frame) for frame in frames] == list(range(6))
    assert [frame.timestamp_s - BAG_START_S for frame in frames] == pytest.approx(np.arange(6) / 10, abs=1e-6)
    (clip,) = find_clips(tmp_path)
    assert [index_of(frame) for frame in clip.cut(2, 4).frames()] == [2, 3]


def test_blank_headers_give_way_to_arrival_times(tmp_path):
    (clip,) = find_clips(write_bag(tmp_path / "run", pictures(), blank=range(6)))
    assert np.diff([frame.timestamp_s for frame in clip.frames()]) == pytest.approx([0.1] * 5, abs=1e-6)


def test_a_header_that_is_blank_now_and_then_stays_on_the_cameras_clock(tmp_path):
    (clip,) = find_clips(write_bag(tmp_path / "run", pictures(), blank=[0, 3]))
    assert [frame.timestamp_s - BAG_START_S for frame in clip.frames()] == pytest.approx(np.arange(6) / 10, abs=1e-6)


def test_a_thermal_camera_keeps_its_contrast():
    centikelvin = np.full((8, 12), 28315, ">u2")
    centikelvin[4:] = 31015
    compressed = SimpleNamespace(format="mono16; png", data=cv2.imencode(".png", centikelvin.astype("u2"))[1])
    for message in (raw("mono16", centikelvin, big_endian=True), compressed):
        assert pixels_of(message)[[0, 7], 0].tolist() == [[0] * 3, [255] * 3]


def test_several_cameras_are_listed_until_one_is_chosen(tmp_path):
    bag = write_bag(tmp_path / "run", pictures(), topics=["/left", "/right/compressed"])
    for topic in [None, "/rear"]:
        with pytest.raises(UsageError, match=r"--topic:\n  /left \(6 images\)\n  /right/compressed \(6 images\)$"):
            open_source(bag, topic=topic)
    assert len(list(find_clips(bag, topic="left")[0].frames())) == 6


def test_a_bag_without_images_is_refused(tmp_path):
    with pytest.raises(FootageError, match="no sensor_msgs Image"):
        open_source(write_bag(tmp_path / "run", []))


@pytest.mark.parametrize("kind", BAGS)
def test_a_truncated_bag_gets_one_message(tmp_path, kind):
    bag = BAGS[kind](tmp_path)
    data = max(bag.iterdir(), key=lambda path: path.stat().st_size) if bag.is_dir() else bag
    data.write_bytes(data.read_bytes()[: data.stat().st_size // 2])
    with pytest.raises(FootageError, match="reindex"):
        list(find_clips(bag)[0].frames())


def test_the_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rosbags", None)
    (tmp_path / "run.bag").touch()
    with pytest.raises(UsageError, match="pip install rosbags"):
        open_source(tmp_path / "run.bag")

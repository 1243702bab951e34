"""Finding clips and their labels in the layouts of the data sets."""

import pickle

import numpy as np
import pytest

from gearshift.footage import ObjectLabels, TargetLabels, find_clips
from gearshift.runtime.support.errors import FootageError, UsageError
from tests.footage.making import box_rows, index_of, write_images, write_text, write_video


def test_cuts_keep_frames_and_labels_aligned(tmp_path):
    write_video(tmp_path / "walk/video.avi", 20)
    write_text(tmp_path / "walk/groundtruth.txt", box_rows(20))
    (whole,) = find_clips([tmp_path])
    clip = pickle.loads(pickle.dumps(whole.cut(5, 15).cut(2, 99)))
    assert (clip.name, clip.fps, clip.frame_count) == ("walk", 25, 8)
    for _ in range(2):
        assert [(frame.index, index_of(frame)) for frame in clip.frames()] == list(enumerate(range(7, 15)))
    assert clip.labels().xywh[:, 0].tolist() == list(range(7, 15))
    with pytest.raises(UsageError, match="20 frames"):
        whole.cut(20, 30)


@pytest.mark.parametrize("write", [lambda at, n: write_video(at / "a.avi", n), lambda at, n: write_images(at, n)])
def test_the_fingerprint_follows_footage_range_and_rate(tmp_path, write):
    (clip,) = find_clips(path := write(tmp_path, 6))
    seen = [clip.fingerprint(), clip.cut(1, 6).fingerprint(), clip.cut(0, 5).fingerprint()]
    assert find_clips(path)[0].fingerprint() == seen[0]
    seen.append(find_clips(path, fps=7)[0].fingerprint())
    write(tmp_path, 7)
    assert len({*seen, clip.fingerprint()}) == 5


def test_footage_that_shrinks_is_noticed(tmp_path):
    (clip,) = find_clips(write_video(tmp_path / "a.avi", 10))
    write_video(clip.path, 5)
    with pytest.raises(FootageError, match="5 of 10"):
        list(clip.frames())


@pytest.mark.parametrize("given", ["", "train/MOT17-02", "train/MOT17-02/img1"])
def test_motchallenge(tmp_path, given):
    sequence = write_images(tmp_path / "train/MOT17-02/img1").parent
    write_text(sequence / "seqinfo.ini", "\ufeff[Sequence]\r\nframeRate = 14\r\n")
    write_text(sequence / "gt/gt.txt", "2,7,10,20,30,40,1,1,0.5\n2,8,0,0,9,9,0,7,1\n2,9,0,0,5,5,0,6,1\n")
    (clip,) = find_clips(tmp_path / given)
    first, second, third = clip.labels()
    assert (clip.name, clip.fps, len(first), len(third)) == ("MOT17-02", 14, 0, 0)
    assert (second.xyxy.tolist(), second.track_id[0], second.visibility[0]) == ([[10, 20, 40, 60]], 7, 0.5)
    assert (second.ignored_xyxy.tolist(), second.uncounted_xyxy.tolist()) == ([[0, 0, 9, 9]], [[0, 0, 5, 5]])


def test_got10k(tmp_path):
    write_images(tmp_path)
    write_text(tmp_path / "groundtruth.txt", box_rows(3))
    write_text(tmp_path / "absence.label", "0\n1\n0\n")
    write_text(tmp_path / "cover.label", "8\n0\n2\n")
    write_text(tmp_path / "meta_info.ini", "[METAINFO]\nurl: https://x/%20\nanno_fps: 10Hz\n")
    (clip,) = find_clips(tmp_path)
    assert clip.fps == 10
    assert clip.labels().present.tolist() == [True, False, True]
    assert clip.cut(1, 3).labels().visibility.tolist() == [0, 0.25]


def test_a_test_split_with_only_its_first_box_is_unlabelled(tmp_path):
    write_text(write_images(tmp_path) / "groundtruth.txt", box_rows(1))
    assert find_clips(tmp_path)[0].labels() is None


def test_lasot(tmp_path):
    sequence = write_images(tmp_path / "cat/cat-1/img", 4).parent
    write_text(sequence / "groundtruth.txt", box_rows(3) + "5,5,9,0\n")
    write_text(sequence / "full_occlusion.txt", "0,1,0,0")
    write_text(sequence / "out_of_view.txt", "0,0,1,0")
    assert find_clips(tmp_path)[0].labels().present.tolist() == [True, False, False, False]


def test_otb_with_two_targets_and_with_spare_images(tmp_path):
    write_images(tmp_path / "Jogging/img")
    for number, text in enumerate([box_rows(3), box_rows(3).replace(",", "\t"), ""], 1):
        write_text(tmp_path / f"Jogging/groundtruth_rect.{number}.txt", text)
    write_images(tmp_path / "David/img", 770, size_wh=(512, 64))
    write_text(tmp_path / "David/groundtruth_rect.txt", box_rows(471))
    david, *jogging = find_clips(tmp_path)
    assert [clip.name for clip in jogging] == ["Jogging.1", "Jogging.2"]
    assert (david.start, david.frame_count, david.cut(3, 9).labels().xywh[0, 0]) == (299, 471, 3)


def test_vot_polygons_keep_their_centre_and_area(tmp_path):
    write_images(tmp_path / "color", 4)
    write_text(tmp_path / "sequence", "channels.color=color/%08d.jpg\nfps=20\n")
    write_text(tmp_path / "groundtruth.txt", "10,20,40,20,40,60,10,60\n50,40,60,50,50,60,40,50\n1,2,3,4\n0\n")
    (clip,) = find_clips(tmp_path)
    side = 200**0.5
    expected = [[10, 20, 30, 40], [50 - side / 2, 50 - side / 2, side, side], [1, 2, 3, 4], [np.nan] * 4]
    np.testing.assert_allclose(clip.labels().xywh, expected)
    assert clip.fps == 20


def test_videos_in_one_folder_each_find_their_own_labels(tmp_path):
    for name in "abc":
        write_video(tmp_path / f"{name}.avi", 3)
    write_text(tmp_path / "a.gt.txt", "1,1,5,5,9,9,1,1\n3,1,5,5,9,9,1,1\n")
    write_text(tmp_path / "B_GT.TXT", box_rows(3))
    write_text(tmp_path / "c.txt", box_rows(3))  # as likely to be our own output
    write_text(tmp_path / "groundtruth.txt", box_rows(3))  # of which video?
    assert [type(clip.labels()) for clip in find_clips(tmp_path)] == [ObjectLabels, TargetLabels, type(None)]


def test_an_annotated_copy_in_a_sequence_is_not_more_footage(tmp_path):
    write_video(tmp_path / "video.avi", 3)
    write_video(tmp_path / "out.avi", 3)
    write_text(tmp_path / "groundtruth.txt", box_rows(3))
    assert [clip.path.name for clip in find_clips(tmp_path)] == ["video.avi"]


def test_clips_have_names_of_their_own_and_come_once(tmp_path):
    for folder in ["day", "night"]:
        write_video(tmp_path / folder / "run.avi")
    (tmp_path / "day/loop").symlink_to(tmp_path)
    assert [clip.name for clip in find_clips([tmp_path, tmp_path / "day/run.avi"])] == ["day-run", "night-run"]


@pytest.mark.parametrize(("text", "message"), [("a,b,c,d\n1,2,3,4\n", "headings"), ("1,2,3,four\n", "'four'")])
def test_labels_that_cannot_be_read_stop_only_those_who_ask_for_them(tmp_path, text, message):
    write_video(tmp_path / "video.avi")
    write_text(tmp_path / "gt.txt", text)
    (clip,) = find_clips(tmp_path)
    assert len(list(clip.frames())) == 10
    with pytest.raises(FootageError, match=message):
        clip.labels()


def test_a_folder_without_footage_is_refused(tmp_path):
    with pytest.raises(FootageError, match="no video"):
        find_clips(tmp_path)


def test_the_public_sequences_line_up_with_their_labels(shared):
    clips = find_clips([shared / "data/multi", shared / "data/single/val"])
    assert len(clips) == 24
    assert all(len(clip.labels()) == clip.frame_count for clip in clips)
    assert [sum(map(len, clip.labels())) for clip in clips[2:4]] == [4476, 1156]  # MOT15's ten columns

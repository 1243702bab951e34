"""Make labelled footage that is idle four fifths of the time, from MOTChallenge sequences with a fixed camera.

    python benchmarks/idle_footage.py OUT MOT16-09 PETS09-S2L1 TUD-Stadtmitte

The empty scene is each pixel's median over the frames in which no label covers it. Whoever stands in one place
throughout stays in it, with a label. The sequence's own frames then play over it, forwards and backwards, so its
noise, compression, flicker and slight movements are real. Pixels hold their value near a label, and near anything else
that differs much from the empty scene, which may be a person without one.

Every 15 s or so one of the sequence's people walks in over the edge of the picture for 1.5 s, stands for 4 s, and walks
back out. They are cut from the real frames by their labels, and are those whom others hide least. A label that
starts inside the picture is continued back to the edge at its own pace, so that nobody pops up. Somebody who is less
than half inside is marked as neither to be found nor wrong.

The sources' compression has removed most of their sensor noise, and held pixels have none. So simulated noise of two
grey levels goes over everything, and the video is encoded as a camera would: H.264, with a key frame every 2 s.
Nothing here has a change of light, weather or a swaying camera, and a standing person is stiller than a real one.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

from gearshift.cli.console import progress_bar
from gearshift.footage import find_clips
from gearshift.runtime.images.boxes import areas, iou_matrix

WALK_S, STAND_S, EMPTY_S = 1.5, 4.0, 8.0
FRAMES = 1200
"""About how many are made of each sequence."""
NOISE_LEVELS, CRF, KEY_FRAME_S = 2.0, 23, 2
NEAR, CUT_OUT = 0.4, 0.06
"""Margins around a box, in its heights: what a person's shadow may reach, and what is cut out with them."""
MOVING_LEVELS = 16
PERSON, IGNORED = 1, 8


@dataclass(frozen=True)
class Walk:
    """One person coming in: the source's frames, which may run backwards, and a box in each."""

    frames: np.ndarray
    xyxy: np.ndarray
    crowding: float


def paths_of(labels):
    """Return each person's frames and boxes."""
    rows = defaultdict(list)
    for index, frame in enumerate(labels):
        for track, box in zip(frame.track_id.tolist(), frame.xyxy, strict=True):
            rows[track].append((index, *box))
    return [(np.array(path)[:, 0].astype(int), np.array(path)[:, 1:]) for path in rows.values()]


def share_inside(xyxy, size_wh):
    return areas(np.clip(xyxy, 0, size_wh * 2)) / areas(xyxy)


def walk_in(frames, xyxy, labels, size_wh, fps):
    """Return the start of a path as a walk from the edge of the picture, or None if it is not one."""
    length, pace_frames = round(WALK_S * fps), round(fps / 2)
    if len(frames) < length:
        return None
    pace = np.tile((xyxy[pace_frames] - xyxy[0]).reshape(2, 2).mean(axis=0), 2) / pace_frames
    back = np.arange(-length // 2, 0)
    boxes = np.concatenate([xyxy[0] + back[:, None] * pace, xyxy])
    frames = np.concatenate([frames[0] + back * (frames[1] - frames[0]), frames])
    outside = np.flatnonzero(share_inside(boxes[: len(back) + 1], size_wh) < 0.15)
    if not len(outside):
        return None
    frames, boxes = (each[outside[-1] :][:length] for each in (frames, boxes))
    if frames.min() < 0 or frames.max() >= len(labels) or share_inside(boxes[-1], size_wh) < 0.7:
        return None
    overlaps = (iou_matrix(box[None], labels[index].xyxy) for index, box in zip(frames, boxes, strict=True))
    crowding = np.mean([each.sum() - each.max(initial=0) for each in overlaps])
    standing = labels[frames[-1]]
    hidden = np.nan_to_num(1 - standing.visibility[iou_matrix(boxes[-1:], standing.xyxy).argmax()])
    return Walk(frames, boxes, float(crowding + hidden))


def best_walks(labels, size_wh, fps, count):
    ways = ((frames[::way], xyxy[::way]) for frames, xyxy in paths_of(labels) for way in (1, -1))
    walks = filter(None, (walk_in(*way, labels, size_wh, fps) for way in ways))
    return list(islice(cycle(sorted(walks, key=lambda walk: walk.crowding)[:count]), count))


def staying(labels):
    """Return the box and class of whoever is in one place from the first frame to the last."""
    whole = (xyxy for frames, xyxy in paths_of(labels) if len(frames) == len(labels))
    people = [np.median(xyxy, axis=0) for xyxy in whole if iou_matrix(xyxy[:1], xyxy).min() > 0.2]
    first, last = labels[0].ignored_xyxy, labels[-1].ignored_xyxy
    ignored = first[iou_matrix(first, last).max(axis=1, initial=0) > 0.2]
    return [(box, PERSON) for box in people] + [(box, IGNORED) for box in ignored]


def mask_of(boxes, margin, shape):
    mask = np.zeros(shape[:2], np.uint8)
    for box in boxes:
        left, top, right, bottom = (box + margin * (box[3] - box[1]) * np.array([-1, -1, 1, 1])).clip(0).astype(int)
        mask[top:bottom, left:right] = 1
    return mask


def everyone(frame):
    return np.concatenate([frame.xyxy, frame.ignored_xyxy])


def empty_scene(pictures, labels, stayers):
    sampled = np.linspace(0, len(pictures) - 1, 41).astype(int)
    kept = np.reshape([box for box, _ in stayers], (-1, 4))
    boxes = (everyone(labels[index]) for index in sampled)
    passing = (each[iou_matrix(each, kept).max(axis=1, initial=0) < 0.5] for each in boxes)
    covered = np.array([mask_of(each, CUT_OUT, pictures[0].shape) for each in passing], bool)
    covered &= ~covered.all(axis=0)
    ordered = np.sort(np.where(covered[..., None], np.uint8(255), [pictures[index] for index in sampled]), axis=0)
    return np.take_along_axis(ordered, (~covered).sum(axis=0)[None, ..., None] // 2, axis=0)[0]


def quiet_parts(picture, frame_labels, empty):
    difference = cv2.blur(cv2.cvtColor(cv2.absdiff(picture, empty), cv2.COLOR_BGR2GRAY), (7, 7))
    moving = cv2.dilate((difference > MOVING_LEVELS).view(np.uint8), np.ones((21, 21), np.uint8))
    return 1 - (moving | mask_of(everyone(frame_labels), NEAR, empty.shape))


def script(walks, fps, random):
    """Return, for each frame, the number of its visit and the step of that walk; or None."""
    steps = []
    for number, walk in enumerate(walks):
        coming = [(number, step) for step in range(len(walk.frames))]
        before = round(random.uniform(0.3, 0.7) * EMPTY_S * fps)  # uneven, so that no timer keeps step with it
        steps += [None] * before + coming + coming[-1:] * round(STAND_S * fps) + coming[::-1]
        steps += [None] * (round(EMPTY_S * fps) - before)
    return steps


def idle_frames(clip):
    """Yield each picture, with its labels as (identity, box, class), and how many there are to be."""
    pictures, labels = [frame.pixels for frame in clip.frames()], clip.labels()
    size_wh, stayers, last = pictures[0].shape[1::-1], staying(labels), len(pictures) - 1
    walks = best_walks(labels, size_wh, clip.fps, round(FRAMES / clip.fps / (2 * WALK_S + STAND_S + EMPTY_S)))
    empty, noise = empty_scene(pictures, labels, stayers), np.zeros(pictures[0].shape, np.int16)
    scene = empty.copy()
    steps = script(walks, clip.fps, np.random.default_rng(0))
    cv2.setRNGSeed(0)
    for index, visit in enumerate(steps):
        source = last - abs(last - index % (2 * last))
        cv2.copyTo(pictures[source], quiet_parts(pictures[source], labels[source], empty), scene)
        picture, rows = scene, [(number, *stayer) for number, stayer in enumerate(stayers, 1)]
        if visit:
            walk = walks[visit[0]]
            box = walk.xyxy[visit[1]]
            weight = cv2.blur(mask_of([box], CUT_OUT, scene.shape).astype(np.float32), (7, 7))
            picture = cv2.blendLinear(pictures[walk.frames[visit[1]]], scene, weight, 1 - weight)
            if inside := share_inside(box, size_wh):
                rows.append((101 + visit[0], np.clip(box, 0, size_wh * 2), PERSON if inside >= 0.5 else IGNORED))
        cv2.randn(noise, (0,) * 3, (NOISE_LEVELS,) * 3)
        yield cv2.add(picture, noise, dtype=cv2.CV_8U), rows, len(steps)


def write_sequence(clip, folder, progress):
    (folder / "gt").mkdir(parents=True)
    lines, options = [], {"crf": str(CRF), "preset": "veryfast", "g": str(round(KEY_FRAME_S * clip.fps)), "bf": "0"}
    with av.open(folder / "video.mp4", "w") as file:
        stream = file.add_stream("libx264", Fraction(clip.fps).limit_denominator(1001), options)
        stream.height, stream.width = next(clip.frames()).pixels.shape[:2]
        stream.thread_count = 1  # or the pictures would depend on the number of cores
        for number, (picture, rows, total) in enumerate(idle_frames(clip), 1):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
            for identity, (left, top, right, bottom), kind in rows:
                xywh = ",".join(f"{value:.1f}" for value in (left, top, right - left, bottom - top))
                lines.append(f"{number},{identity},{xywh},{int(kind == PERSON)},{kind},1\n")
            progress(f"Making {folder.name}", number, total)
        file.mux(stream.encode())
    (folder / "gt/gt.txt").write_text("".join(lines))
    facts = f"name={folder.name}\nframeRate={clip.fps:g}\nseqLength={total}\n"
    (folder / "seqinfo.ini").write_text(f"[Sequence]\n{facts}imWidth={stream.width}\nimHeight={stream.height}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a folder for the new sequences")
    parser.add_argument("sequences", nargs="+")
    arguments = parser.parse_args()
    with progress_bar() as progress:
        for clip in find_clips(arguments.sequences):
            write_sequence(clip, arguments.out / f"{clip.name}-idle", progress)

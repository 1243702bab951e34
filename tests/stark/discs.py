"""Labelled footage of a white disc on dark noise, in the layout of each data set."""

import cv2
import numpy as np

from gearshift.footage.output import writing_video

FRAMES = 6
XYWH = np.array([[30 + 9 * index, 50 - 4 * index, 44, 44] for index in range(FRAMES)])
HIDDEN = 2


def picture(index):
    pixels = np.random.default_rng(index).integers(10, 60, (120, 160, 3), np.uint8)
    return cv2.circle(pixels, (XYWH[index, :2] + 22).tolist(), 22, (255, 255, 255), -1)


def _rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def _images(folder, digits=8):
    folder.mkdir(parents=True)
    for index in range(FRAMES):
        cv2.imwrite(str(folder / f"{index + 1:0{digits}d}.jpg"), picture(index))


def write_got10k(root):
    _images(folder := root / "train/GOT-10k_Train_000001")
    (folder / "groundtruth.txt").write_text(_rows(XYWH.astype(float)))
    (folder / "absence.label").write_text(_rows([int(index == HIDDEN)] for index in range(FRAMES)))
    (folder / "cover.label").write_text(_rows([[8], [8], [0], [8], [1], [8]]))
    (root / "train/list.txt").write_text(folder.name)


def write_lasot(root):
    _images((folder := root / "disc/disc-1") / "img")
    (folder / "groundtruth.txt").write_text(_rows(XYWH))
    (folder / "full_occlusion.txt").write_text("0,0,1,0,0,0")
    (folder / "out_of_view.txt").write_text("0,0,0,0,0,1")
    (folder / "nlp.txt").write_text("white disc")


def write_otb(root):
    _images(root / "Disc/img", digits=4)
    (root / "Disc/groundtruth_rect.txt").write_text(_rows(XYWH, "\t"))


def write_vot(root):
    _images(root / "ball/color")
    (root / "ball/groundtruth.txt").write_text(_rows([x, y, x + w, y, x + w, y + h, x, y + h] for x, y, w, h in XYWH))
    (root / "list.txt").write_text("ball\n")


def write_video(root):
    root.mkdir(parents=True, exist_ok=True)
    with writing_video(root / "walk.avi", 30) as append:
        for index in range(FRAMES):
            append(picture(index))
    (root / "walk.gt.txt").write_text(_rows(["nan"] * 4 if index == HIDDEN else XYWH[index] for index in range(FRAMES)))


def write_stills(root):
    _images(root / "images", digits=1)
    (root / "boxes.csv").write_text("file,x,y,w,h\n" + _rows([f"{i + 1}.jpg", *XYWH[i]] for i in range(FRAMES)))


def write_crowd(root):
    """Write the disc as person 1, and as 2 a grey one that it hides for a frame."""
    (folder := root / "crowd/img1").mkdir(parents=True)
    rows = []
    for index in range(FRAMES):
        grey = XYWH[index] - (2, 2, 0, 0) if index == HIDDEN else np.array([114, 74, 44, 44])
        pixels = cv2.circle(picture(index), (grey[:2] + 22).tolist(), 22, (110,) * 3, -1)
        cv2.circle(pixels, (XYWH[index, :2] + 22).tolist(), 22, (255,) * 3, -1)
        cv2.imwrite(str(folder / f"{index + 1:06d}.jpg"), pixels)
        rows += [(index + 1, 1, *XYWH[index], 1, -1, -1, -1), (index + 1, 2, *grey, 1, -1, -1, -1)]
    (root / "crowd/gt").mkdir()
    (root / "crowd/gt/gt.txt").write_text(_rows(rows))

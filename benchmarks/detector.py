"""The detector beside its models' own libraries on the CPU: `parity` and `detr` compare boxes, `speed` time."""

import argparse
import itertools
import tempfile
import time
from collections import defaultdict
from unittest import mock

import cv2
import numpy as np
import onnxruntime as ort

import gearshift
from gearshift.export.detectors.ultralytics_files import quiet_ultralytics
from gearshift.export.yolo import export_yolo
from gearshift.footage import find_clips
from gearshift.runtime.backends.letterbox import Letterbox
from gearshift.runtime.bundle.reading import open_bundle
from gearshift.runtime.images.boxes import clip_to_frame, iou_matrix, match_greedily
from gearshift.runtime.images.frames import as_frame

FPS = 30
FRAMES_PER_TIER = 4


def parity(args):
    from ultralytics import YOLO

    frames, reference = sampled_frames(args), YOLO(args.weights)
    print("input | shape | frames | Ultralytics' boxes | ours | matched at IoU 0.99")
    for aspect, shapes in (("16:9", ("landscape", "portrait")), ("9:16", ("portrait",))):
        with tempfile.TemporaryDirectory() as folder:
            input_hw = export_yolo(args.weights, folder, sizes=[640], aspect=aspect).manifest.tiers[0].input_hw
            detector = gearshift.Detector(folder, "strongest", "cpu", raw=True, threads=1)
        for shape in shapes:
            counts = np.zeros(3, int)
            for frame in frames if shape == "landscape" else map(portrait, frames):
                theirs = reference.predict(frame, imgsz=input_hw, rect=False, verbose=False)[0].boxes.numpy()
                counts += compare(detector.update(frame), theirs.xyxy, theirs.cls)
            print("{1}x{0}".format(*input_hw), shape, len(frames), *counts, sep=" | ", flush=True)


def detr(args):
    """Both get frames of the tier's own size, since Transformers would resize them with another filter."""
    import torch
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    model = AutoModelForObjectDetection.from_pretrained(args.model)
    processor = AutoImageProcessor.from_pretrained(args.model)
    detector = gearshift.Detector(args.bundle, "strongest", "cpu", conf=0.25, raw=True, threads=1)
    tier, counts = detector.bundle.manifest.tiers[-1], np.zeros(3, int)
    frames = [cv2.resize(frame, tier.input_hw[::-1]) for frame in sampled_frames(args)]
    for frame in frames:
        with torch.no_grad():
            outputs = model(**processor(images=frame[..., ::-1].copy(), do_resize=False, return_tensors="pt"))
        [theirs] = processor.post_process_object_detection(outputs, detector.options.conf, [tier.input_hw])
        xyxy = clip_to_frame(theirs["boxes"].numpy(), tier.input_hw[::-1])
        counts += compare(detector.update(frame), xyxy, theirs["labels"].numpy())
    print("tier | frames | Transformers' boxes | ours | matched at IoU 0.99")
    print(tier.name, len(frames), *counts, sep=" | ")


def sampled_frames(args):
    clips = find_clips(args.footage)
    return [frame.pixels for clip in clips for frame in itertools.islice(clip.frames(), 0, None, args.every)]


def compare(ours, xyxy, class_id):
    """Count their boxes, ours, and the pairs of the same class at IoU 0.99."""
    overlaps = iou_matrix(ours.xyxy, xyxy) * (ours.class_id[:, None] == class_id)
    return len(xyxy), len(ours), len(match_greedily(overlaps, 0.99))


def portrait(frame):
    height, width = frame.shape[:2]
    left = (width - height * 9 // 16) // 2
    return frame[:, left : width - left]


def speed(args):
    cv2.setNumThreads(1)
    [clip] = find_clips(args.video)
    frames = [cv2.resize(frame.pixels, (1280, 720)) for frame in clip.cut(0, args.frames).frames()]
    side_by_side(args.bundle, args.ultralytics_onnx, frames)
    switching(args.bundle, frames)
    coasting(args.bundle, frames)


def side_by_side(path, ultralytics_onnx, frames):
    """Time each frame through all three, in an order that rotates."""
    from ultralytics import YOLO

    bundle, options = open_bundle(path), ort.SessionOptions()
    tier, options.intra_op_num_threads = bundle.manifest.tiers[-1], 1
    bare, letterbox = ort.InferenceSession(bundle.read_graph(tier.name), options), Letterbox(tier.input_hw)
    detector = gearshift.Detector(bundle, "strongest", "cpu", raw=True, scores=False, threads=1, fps=FPS)
    reference, one_thread = YOLO(ultralytics_onnx, task="detect"), ort.InferenceSession(ultralytics_onnx, options)
    with mock.patch.object(ort, "InferenceSession", return_value=one_thread):  # it has no setting for threads
        reference.predict(frames[0], imgsz=tier.input_hw, verbose=False)
    runs = [
        ("bare ONNX Runtime", lambda frame: bare.run(["output0"], {"images": letterbox.tensor})),
        ("update", detector.update),
        ("Ultralytics", lambda frame: reference.predict(frame, imgsz=tier.input_hw, verbose=False)),
    ]
    times = defaultdict(list)
    for index, frame in enumerate(frames):
        letterbox.fill(as_frame(frame))
        for name, run in runs[index % 3 :] + runs[: index % 3]:
            times[name].append(timed(run, frame)[1])
    for name, _ in runs:
        report(f"{tier.name}: {name}", times[name])
    report("update less the bare run", np.subtract(times["update"], times["bare ONNX Runtime"]))


class Rotation:
    def __init__(self, tiers):
        self._turns = itertools.cycle([tier for tier in tiers for _ in range(FRAMES_PER_TIER)])

    coasts = guarded = False

    def choose(self, signals):
        return next(self._turns)


def switching(path, frames):
    tiers = open_bundle(path).manifest.tier_names
    times, before = defaultdict(list), None
    with gearshift.Detector(path, Rotation(tiers), "cpu", scores=False, threads=1, fps=FPS) as detector:
        for frame in [*frames, *frames[-2::-1]]:
            found, ms = timed(detector.update, frame)
            times[found.tier, found.tier != before].append(ms)
            before = found.tier
    for tier in tiers:
        first, steady = np.median(times[tier, True]), np.median(times[tier, False])
        print(f"{tier}: {first:.2f} ms after a switch, {steady:.2f} ms steady ({first / steady - 1:+.1%})")


def coasting(path, frames):
    with gearshift.Detector(path, "every:4", "cpu", scores=False, threads=1, fps=FPS) as detector:
        coasted = [
            (len(found), ms) for found, ms in (timed(detector.update, f) for f in frames) if found.tier == "coast"
        ]
    boxes, times = np.transpose(coasted)
    report(f"a coasted frame with {boxes.mean():.0f} boxes", times)


def timed(run, frame):
    started_s = time.perf_counter()
    result = run(frame)
    return result, 1000 * (time.perf_counter() - started_s)


def report(label, times_ms):
    median, high = np.percentile(times_ms, [50, 95])
    print(f"{label}: median {median:.2f} ms, 95th percentile {high:.2f} ms, {len(times_ms)} frames", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run, arguments in ((parity, ["weights"]), (detr, ["model", "bundle"])):
        command = commands.add_parser(run.__name__)
        for argument in arguments:
            command.add_argument(argument)
        command.add_argument("footage", nargs="+")
        command.add_argument("--every", type=int, default=100, help="compare one frame in this many")
        command.set_defaults(run=run)
    command = commands.add_parser("speed")
    command.add_argument("bundle")
    command.add_argument("ultralytics_onnx", help="Ultralytics' own export, at the shape of the strongest tier")
    command.add_argument("video")
    command.add_argument("--frames", type=int, default=90)
    command.set_defaults(run=speed)
    args = parser.parse_args()
    with quiet_ultralytics():
        args.run(args)


if __name__ == "__main__":
    main()

"""Whether the detector gives the boxes of its models' own libraries: `parity` for a YOLO, and `detr`."""

import argparse
import itertools
import tempfile

import cv2
import numpy as np

import gearshift
from gearshift.export.detectors.ultralytics_files import quiet_ultralytics
from gearshift.export.yolo import export_yolo
from gearshift.footage import find_clips
from gearshift.runtime.images.boxes import clip_to_frame, iou_matrix, match_greedily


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
    args = parser.parse_args()
    with quiet_ultralytics():
        args.run(args)


if __name__ == "__main__":
    main()

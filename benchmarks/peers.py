"""Gearshift beside Ultralytics, plain PyTorch STARK and OpenCV's trackers, in turns on the same frames and cores."""

import argparse
import os
import sys
import time
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import torch
from opencv_trackers import WEIGHTS_HELP, opencv_trackers
from peer_detectors import Ultralytics, ultralytics_model

import gearshift
from gearshift.bench.candidates import shared_settings
from gearshift.bench.machine import Watch
from gearshift.bench.report.wording import with_interval
from gearshift.bench.summary import latency_in
from gearshift.evaluation.contest import Contest, time_round, warm_up
from gearshift.evaluation.reference import labelled_class
from gearshift.evaluation.running import Answer, LoopRunner
from gearshift.evaluation.takes import detector_take, tracker_take
from gearshift.footage import find_clips
from gearshift.runtime.backends.crop import Cropper, crop_around
from gearshift.runtime.images.boxes import clip_to_frame
from gearshift.runtime.images.frames import as_frame
from gearshift.stark.checkpoint import load_checkpoint


class PlainStark:
    """The network in eager PyTorch at full depth on every frame, each search centred on the last box."""

    def __init__(self, checkpoint):
        self._network = load_checkpoint(checkpoint).eval()
        self._config = config = self._network.config
        self._template = Cropper(config.template_size_px, ("mask", "extent"))
        self._search = Cropper(config.search_size_px, ("mask",) * config.padding_mask)

    @torch.inference_mode()
    def start(self, frame, xyxy):
        inputs = self._template.inputs(as_frame(frame.pixels), crop_around(xyxy, self._config.template_factor))
        image, mask, extent = map(torch.tensor, inputs.values())
        self._templates = [self._network.encode_template(image, mask.bool(), extent)] * (
            1 + self._config.second_template
        )
        self._xyxy = xyxy

    @torch.inference_mode()
    def update(self, pixels, time_s):
        frame, crop = as_frame(pixels), crop_around(self._xyxy, self._config.search_factor)
        image, *mask = map(torch.from_numpy, self._search.inputs(frame, crop).values())
        found = self._network(self._templates, self._network.encode_search(image, *(each.bool() for each in mask)))
        corners = found.corners_px[0].numpy() * crop.side / self._config.search_size_px + (crop.left, crop.top) * 2
        self._xyxy = clip_to_frame(corners, frame.size_wh)
        self._xyxy[2:] = np.maximum(self._xyxy[2:], self._xyxy[:2] + 10)  # STARK's least size
        return self._xyxy

    def read(self, xyxy):
        return Answer("", xyxy[None], np.ones(1))


def detectors(arguments):
    """Yield each clip with its runners."""
    peers = {}
    for bundle, footage in zip(cycle(arguments.detector), arguments.objects):
        engines = gearshift.Engines(bundle, "cpu", arguments.threads)
        manifest, settings = engines.bundle.manifest, shared_settings(engines.bundle, None, None, None, scores=True)
        judged, input_hw = labelled_class(manifest.class_names, settings["classes"]), list(manifest.tiers[-1].input_hw)
        ours = {name: LoopRunner(gearshift.Detector(engines, name, **settings)) for name in arguments.policy}
        classes = settings["classes"] and list(settings["classes"])
        options = {"conf": settings["conf"], "iou": settings["iou"], "classes": classes}
        peers = peers or {
            f"Ultralytics, {name}": Ultralytics(
                ultralytics_model(arguments.yolo, input_hw, name), input_hw, arguments.threads, **options
            )
            for name in ("PyTorch", "ONNX", "OpenVINO")
        }
        for clip in find_clips(footage):
            start = clip.frame_count // 2 if arguments.second_halves else 0
            yield detector_take(clip.cut(start), judged, arguments.max_frames), ours | peers


def trackers(arguments):
    """Yield each clip with its runners."""
    engines = gearshift.Engines(arguments.tracker, "cpu", arguments.threads)
    runners = {name: LoopRunner(gearshift.Tracker(engines, name)) for name in arguments.policy}
    if arguments.checkpoint:
        runners["STARK, PyTorch"] = PlainStark(arguments.checkpoint)
    runners |= opencv_trackers(arguments.opencv) if arguments.opencv else {}
    for clip in find_clips(arguments.targets):
        yield tracker_take(clip, arguments.max_frames), runners


def compare(entries, arguments):
    """Time the runners, and print the first beside each of the others."""
    takes, line_ups = zip(*entries, strict=True)
    if not any(take.labels for take in takes):
        sys.exit("The footage has no labels, and no peer can be judged by Gearshift's own answers.")
    torch.set_num_threads(arguments.threads)  # only now, since Ultralytics sets its own as it loads
    cv2.setNumThreads(arguments.threads)
    warm, clock = [], time.process_time if arguments.cpu_time else time.perf_counter
    runs, random, watch = [{} for _ in takes], np.random.default_rng(0), Watch(None)
    for take, runners, clip_runs in zip(takes, line_ups, runs, strict=True):
        warm_up({name: runner for name, runner in runners.items() if runner not in warm}, take)
        warm += runners.values()
        print(f"{take.clip.name}: {take.answered} frames", file=sys.stderr)
        for _ in range(arguments.rounds):
            time_round(runners, take, clip_runs, random, lambda frames: watch.check(), clock)
    ours = arguments.policy[0]
    contest = Contest(takes, runs)
    metric = next(iter(contest.cards[ours].scores))
    frames = sum(take.answered for take in takes)
    print(f"\n{frames} frames of {len(takes)} clips, threads: {arguments.threads}, {clock.__name__}")
    print(f"{'':26} mean ms   p99 ms {metric:>9}   {f'speed of {ours} (95%)':24} points that {ours} gains (95%)")
    for name in runners:
        latency, score = latency_in(contest, name), next(iter(contest.cards[name].scores.values()))
        speed, gain = with_interval(contest.speed(ours, name)), with_interval(contest.accuracy_gain(ours, name), "+.1f")
        beside = "" if name == ours else f"{speed:24} {gain}"
        print(f"{name:26} {latency.mean_ms:7.2f} {latency.p99_ms:8.2f} {score:9.1f}   {beside}")
    for take, clip in zip(takes, runs, strict=True):
        print(f"{take.clip.name:26}", *(f"{np.mean(run.rounds_ms):7.2f}" for run in clip.values()), "ms")
    print(*watch.conditions().spoiled_by, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", nargs="+", help="labelled footage for the detectors")
    parser.add_argument("--detector", nargs="+", help="a calibrated bundle, or one of the same networks for each")
    parser.add_argument("--yolo", type=Path, help="the checkpoint of that bundle's strongest tier")
    parser.add_argument("--second-halves", action="store_true", help="the detector was calibrated on the first halves")
    parser.add_argument("--targets", nargs="+", help="labelled footage for the trackers")
    parser.add_argument("--tracker", help="a calibrated bundle; the starter, if not given")
    parser.add_argument("--checkpoint", help="the checkpoint of that bundle")
    parser.add_argument("--opencv", type=Path, help=WEIGHTS_HELP)
    parser.add_argument("--policy", nargs="+", default=["auto", "strongest"], help="the first is compared with all")
    parser.add_argument("--max-frames", type=int, help="of each clip")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    arguments = parser.parse_args()
    if arguments.cpu_time and arguments.threads > 1:
        parser.error("CPU time stands for latency only with one thread")
    if not (arguments.objects or arguments.targets) or (
        arguments.objects and not (arguments.detector and arguments.yolo)
    ):
        parser.error("give --targets, or --objects with --detector and --yolo, or both")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-arguments.threads :])  # OpenVINO takes what it may
    if arguments.objects:
        compare(detectors(arguments), arguments)
    if arguments.targets:
        compare(trackers(arguments), arguments)


if __name__ == "__main__":
    main()

"""Other programs that detect and keep identities, as runners; and one network that all contenders can share."""

import os
import shutil
import time
import zlib
from collections import OrderedDict
from contextlib import contextmanager
from unittest import mock

import numpy as np

from gearshift.evaluation.running import TURN_FRAMES, Answer
from gearshift.runtime.support.files import cache_dir, sha256_of

# No peer is to install anything or report home.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

ULTRALYTICS_TRACKERS = {"ByteTrack": "bytetrack.yaml", "BoT-SORT": "botsort.yaml", "TrackTrack": "tracktrack.yaml"}
"""TrackTrack is what `model.track` runs unless it is told otherwise."""
NOTHING = Answer("", np.empty((0, 4)), np.empty(0), np.empty(0, int), np.empty(0, int))


def ultralytics_model(weights, input_hw):
    """Return Ultralytics' own ONNX export of a checkpoint, which is kept in the cache."""
    from ultralytics import YOLO

    folder = cache_dir() / "peers" / "{}-{}x{}".format(sha256_of(weights.read_bytes())[:12], *input_hw)
    if not (model := folder / "yolo.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        YOLO(shutil.copyfile(weights, folder / "yolo.pt")).export(format="onnx", imgsz=list(input_hw), device="cpu")
    return model


def bundle_for(weights, size_wh, sizes=(640,)):
    """Return a bundle shaped like some frames, as Ultralytics shapes its input. It is kept in the cache."""
    from gearshift.export.yolo import export_yolo

    aspect = "4:3" if size_wh[0] < 1.5 * size_wh[1] else "16:9"
    name = "-".join(map(str, (sha256_of(weights.read_bytes())[:12], *aspect.split(":"), *sizes)))
    if not ((folder := cache_dir() / "peers" / name) / "manifest.json").exists():
        export_yolo(weights, folder, sizes=sizes, aspect=aspect)
    return folder


class Ultralytics:
    """`predict`, or with a tracker's file `track`, as their users call them, on one thread."""

    def __init__(self, model, input_hw, **options):
        import onnxruntime
        import torch
        from ultralytics import YOLO

        self._model = YOLO(model, task="detect")
        self._call = self._model.track if "tracker" in options else self._model.predict
        self._options = options | {"imgsz": list(input_hw)} | ({"persist": True} if "tracker" in options else {})
        held, session = onnxruntime.SessionOptions(), onnxruntime.InferenceSession
        held.intra_op_num_threads = 1  # else it starts a thread for cores that it may not use
        with mock.patch("onnxruntime.InferenceSession", lambda path, *_, **__: session(path, held)):
            self.update(np.zeros((*input_hw, 3), np.uint8), 0.0)  # it loads on the first frame
        torch.set_num_threads(1)  # only now, since it sets its own as it loads

    def start(self, frame, xyxy):
        for tracker in getattr(self._model.predictor, "trackers", ()):
            tracker.reset()

    def update(self, pixels, time_s):
        return self._call(pixels, device="cpu", verbose=False, **self._options)[0]

    def read(self, result):
        boxes = result.boxes.numpy()
        if "tracker" not in self._options:
            return Answer("", boxes.xyxy, boxes.conf, boxes.cls.astype(int))
        if not boxes.is_track:  # with no track to report, it hands back the network's boxes
            return NOTHING
        return Answer("", boxes.xyxy, boxes.conf, boxes.cls.astype(int), boxes.id.astype(int))


class Roboflow:
    """One of roboflow/trackers' classes behind Ultralytics' `predict`.

    Its defaults start a track at 0.7 and trust a box from 0.6. It does better with YOLOv8n at these lower values.
    """

    def __init__(self, kind, detector, fps):
        import trackers

        self._detector, self._sees_frames = detector, kind == "BoTSORTTracker"
        thresholds = {"track_activation_threshold": 0.45, "high_conf_det_threshold": 0.4}
        self._tracker = getattr(trackers, kind)(frame_rate=fps, **thresholds)

    def start(self, frame, xyxy):
        self._tracker.reset()

    def update(self, pixels, time_s):
        from supervision import Detections

        found = Detections.from_ultralytics(self._detector.update(pixels, time_s))
        return self._tracker.update(found, pixels if self._sees_frames else None)

    def read(self, found):
        found = found[found.tracker_id >= 0]
        if not len(found):
            return NOTHING
        return Answer("", found.xyxy, found.confidence, found.class_id, found.tracker_id)


class Strided:
    """Shows a runner one frame in `stride`, as Ultralytics' `vid_stride` does, and holds its boxes between."""

    def __init__(self, runner, stride):
        self._runner, self._stride, self.read = runner, stride, runner.read

    def start(self, frame, xyxy):
        self._runner.start(frame, xyxy)
        self._count, self._result = 0, None

    def update(self, pixels, time_s):
        if self._count % self._stride == 0:
            self._result = self._runner.update(pixels, time_s)
        self._count += 1
        return self._result


@contextmanager
def one_network(clock=time.process_time):
    """Run each input through ONNX Runtime once, whoever asks; yield a clock that charges each asker the time it took.

    All graphs of one input size must hold the same weights. Everything around the network runs for real.
    """
    import onnxruntime

    run, answers, owed_s = onnxruntime.InferenceSession.run, OrderedDict(), 0.0

    def shared_run(session, names, inputs, *rest):
        nonlocal owed_s
        entered_s, (images,) = clock(), inputs.values()
        key = tuple(names), images.shape, zlib.crc32(np.ascontiguousarray(images))
        if key not in answers:
            started_s = clock()
            answers[key] = run(session, names, inputs, *rest), clock() - started_s
            if len(answers) > 4 * TURN_FRAMES:
                answers.popitem(last=False)
        outputs, took_s = answers[key]
        outputs = [output.copy() for output in outputs]  # Ultralytics changes them in place
        owed_s += took_s - (clock() - entered_s)
        return outputs

    with mock.patch.object(onnxruntime.InferenceSession, "run", shared_run):
        yield lambda: clock() + owed_s

"""Running every tier once at load, so that a switch costs nothing; and timing a device once, and remembering it."""

import json
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path

import cv2
import numpy as np

from gearshift.runtime.backends.base import Crop
from gearshift.runtime.bundle.calibration import VELOCITY
from gearshift.runtime.bundle.manifest import COAST
from gearshift.runtime.engines import Engines
from gearshift.runtime.images.flow import GREY_LONG_SIDE, GreyPair, follow
from gearshift.runtime.images.frames import Frame, fit_within
from gearshift.runtime.images.glance import Glance
from gearshift.runtime.loop import timing
from gearshift.runtime.loop.executors import Executor, Request
from gearshift.runtime.loop.observing import Observation
from gearshift.runtime.support.errors import OutputError
from gearshift.runtime.support.files import cache_dir, sha256_of, write_atomically
from gearshift.runtime.support.schema import from_plain
from gearshift.runtime.support.system_files import text_of

logger = logging.getLogger(__name__)

FRAME_WH = (1280, 720)
CROP = Crop(0, 0, 360, (0.5, 0.5))
ENOUGH_S = 0.3
STEPS_VERSION = 1
"""Part of the name of remembered timings: raise it when the work of a step changes."""
JETSON_POWER_MODE = "var/lib/nvpmodel/status"

Work = dict[str, Callable[[], object]]


def warm_up(engines: Engines, executor: Executor, *, timed: bool) -> None:
    """Warm the engines. Where `timed` asks, or the calibration's costs are another device's, fill in `warm_ms` too."""
    timed = timed or engines.calibrated_elsewhere
    if engines.warm_ms or (engines.warmed and not timed):
        return
    work = _work(engines, executor)
    for step in work.values():
        step()
    engines.warmed = True
    if timed:
        engines.warm_ms = _recall(engines, work) or _measure(engines, work)


def _work(engines: Engines, executor: Executor) -> Work:
    """Return a frame's work on each tier and under each way of coasting."""
    manifest = engines.bundle.manifest
    texture = np.random.default_rng(0).integers(0, 256, (FRAME_WH[1] // 16, FRAME_WH[0] // 16, 3), np.uint8)
    frame, crop = Frame(cv2.resize(texture, FRAME_WH), FRAME_WH), CROP if manifest.tracker else None
    grey = partial(executor.grey, frame, fit_within(FRAME_WH, GREY_LONG_SIDE))
    if crop:
        executor.set_template(frame, crop)
    observation = Observation.of(frame)
    work: Work = {tier: partial(executor.run, Request(tier, observation, crop)) for tier in manifest.tier_names}
    return work | {COAST: _flow(grey, _box_count(engines), whole_scene=crop is None), VELOCITY: lambda: Glance(grey())}


def _flow(grey: Callable[[], np.ndarray], box_count: int, whole_scene: bool) -> Callable[[], object]:
    previous = np.roll(grey(), 1, axis=1)
    lefts = np.linspace(100, FRAME_WH[0] - 200, box_count)
    boxes = lefts[:, None] * (1, 0, 1, 0) + (0, 250, 100, 450)
    return lambda: follow(GreyPair(previous, grey(), FRAME_WH), boxes, with_camera=whole_scene, with_change=whole_scene)


def _box_count(engines: Engines) -> int:
    calibration = engines.bundle.calibration
    return max(round(calibration.mean_count), 1) if calibration else 1


def _measure(engines: Engines, work: Work) -> dict[str, float]:
    timings = timing.time_steps({name: timing.timed(step) for name, step in work.items()}, ENOUGH_S)
    engines.timed_while_busy = timings.busy
    if timings.busy:
        logger.warning(
            "This machine is busy: the networks take %.1f times as long as they need. Until a quieter load has timed "
            "it, auto goes by the calibration's costs.",
            timings.slowdown,
        )
    else:
        with suppress(OutputError):  # with a read-only home, each load times the device
            write_atomically(_path(engines), json.dumps(timings.ms, indent=1).encode())
    return timings.ms


def _recall(engines: Engines, names: Collection[str]) -> dict[str, float] | None:
    try:
        known_ms = from_plain(dict[str, float], json.loads(_path(engines).read_bytes()))
    except (OSError, ValueError):
        return None
    return known_ms if set(known_ms) == set(names) and all(0 < ms < inf for ms in known_ms.values()) else None


def _path(engines: Engines) -> Path:
    """Return the file of these networks' timings on this device."""
    device = engines.backend.description, text_of(JETSON_POWER_MODE)
    key = ascii((STEPS_VERSION, engines.bundle.manifest.networks_digest, device, _box_count(engines)))
    return cache_dir() / "timings" / f"{sha256_of(key.encode())[:32]}.json"

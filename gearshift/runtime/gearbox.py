"""What `Detector` and `Tracker` share: engines to own or borrow, and a frame loop that threads take in turn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import TYPE_CHECKING, Generic

from gearshift.runtime.bundle.manifest import Task
from gearshift.runtime.bundle.options import DetectOptions, Floors
from gearshift.runtime.engines import BundleSource, Engines, as_bundle
from gearshift.runtime.loop.budget import Budget
from gearshift.runtime.loop.executors import Executor
from gearshift.runtime.loop.frame_loop import FrameLoop, Result
from gearshift.runtime.loop.scheduling import Scheduler
from gearshift.runtime.loop.warmup import warm_up
from gearshift.runtime.policies.base import Policy, Signals
from gearshift.runtime.policies.choosing import PolicyChoice, make_policy
from gearshift.runtime.support.errors import UsageError
from gearshift.runtime.support.stopwatch import Stopwatch

if TYPE_CHECKING:
    from typing_extensions import Self


class Gearbox(Generic[Result]):
    """A frame loop on some engines. Closing it closes them too, unless they are shared."""

    def __init__(self, engines: Engines, loop: FrameLoop[Result], *, shared: bool) -> None:
        self.engines, self.bundle, self.loop = engines, engines.bundle, loop
        self.lock = threading.RLock()
        self._shared, self._closed = shared, False

    @property
    def device(self) -> str:
        """Where the networks really run, such as "cpu" or "tensorrt:0"."""
        return self.engines.device

    @property
    def tiers(self) -> tuple[str, ...]:
        """The networks' names, from the weakest to the strongest."""
        return self.bundle.manifest.tier_names

    @property
    def policy(self) -> Policy:
        """What proposes each frame's tier."""
        return self.loop.scheduler.policy

    @property
    def signals(self) -> Signals | None:
        """What the policy was told about the last frame; None for a first frame."""
        return self.loop.scheduler.signals

    @property
    def stopwatch(self) -> Stopwatch:
        """Splits a frame's time by stage, once it is set running."""
        return self.loop.stopwatch

    def require_open(self) -> None:
        """Refuse to go on after `close`."""
        if self._closed:
            raise UsageError(f"This {type(self).__name__} is closed. Make a new one.")

    def reset(self) -> None:
        """Forget the stream and its tracks, as if newly made."""
        with self.lock:
            self.loop.reset()

    def close(self) -> None:
        """Free the device, unless the engines are shared."""
        with self.lock:
            self._closed = True
            if not self._shared:
                self.engines.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextmanager
def engines_for(
    task: Task, source: BundleSource | Engines, device: str, threads: int | None, spin: bool
) -> Iterator[Engines]:
    """Borrow engines, or load a bundle's. Those loaded here are closed again if the block fails."""
    if isinstance(source, Engines):
        source.bundle.require_task(task)
        if device != "auto" or threads is not None or spin:
            raise UsageError("Shared engines are already on a device. Give device, threads and spin to Engines.")
        yield source
        return
    bundle = as_bundle(source)
    bundle.require_task(task)
    engines = Engines(bundle, device, threads, spin=spin)
    try:
        yield engines
    except BaseException:
        engines.close()
        raise


def warm_scheduler(
    engines: Engines,
    executor: Executor,
    policy: PolicyChoice,
    floors: Floors,
    budget_ms: float | None,
    options: DetectOptions | None = None,
) -> Scheduler:
    """Warm every tier, and return a scheduler that knows what they cost here."""
    bundle, calibration = engines.bundle, engines.bundle.calibration
    warm_up(engines, executor, timed=budget_ms is not None)
    made = make_policy(policy, bundle, floors, options, engines.local_ms)
    budget = None if budget_ms is None else Budget(budget_ms, bundle.ladder, engines.warm_ms)
    period_s = 1 / calibration.fps_range[1] if calibration else inf
    return Scheduler(made, bundle.manifest.tier_names, floors, budget, period_s)

"""The order of a benchmark's measurements, and what has been finished of them."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gearshift.bench.machine import Watch
from gearshift.bench.measuring.windows import Stint, WindowRound, excerpt_at, run_stint, settle_s
from gearshift.bench.meters import Meter, MeterError
from gearshift.bench.pacing import idle_watts
from gearshift.evaluation.contest import Heartbeat, Runs, time_round, turns_on, warm_up
from gearshift.evaluation.running import LoopRunner, shuffled
from gearshift.evaluation.takes import Take
from gearshift.runtime.policies.registry import STRONGEST
from gearshift.runtime.support.progress import Progress

logger = logging.getLogger(__name__)

STAGED_FRAMES = 300


@dataclass(frozen=True)
class Plan:
    """How much is measured."""

    rounds: int
    """Back to back."""
    window_rounds: int
    paced: bool
    window_s: float
    in_full: frozenset[str]
    """The candidates that are split by stage, and that get windows even if there is no meter."""


class Session:
    """Runs candidates over takes. `runs` and `windows` only ever hold what every candidate has finished."""

    def __init__(
        self,
        runners: Mapping[str, LoopRunner],
        realtime: Mapping[str, LoopRunner],
        takes: Sequence[Take],
        plan: Plan,
        meter: Meter | None,
        watch: Watch,
        progress: Progress,
    ) -> None:
        self._runners, self._plan, self._meter, self._watch, self._progress = runners, plan, meter, watch, progress
        self._in_full = {name: runner for name, runner in runners.items() if name in plan.in_full}
        windowed = runners if meter else self._in_full
        # In the order of `WindowRound`'s fields: paced, back to back, and in real time.
        self._modes = (windowed if plan.paced else {}, windowed if meter else {}, realtime if plan.paced else {})
        self._random = np.random.default_rng(0)
        self.takes = takes
        self.runs: list[Runs] = [{} for _ in takes]
        self.windows: list[WindowRound] = []

    def measure(self) -> Iterator[None]:
        """Measure everything, pausing after each finished piece."""
        rounds = self._plan.rounds
        frames = sum(rounds * take.answered + min(take.answered, STAGED_FRAMES) for take in self.takes)
        heartbeat = self._counting("Timing back to back", frames)
        for take, runs in zip(self.takes, self.runs, strict=True):
            warm_up(self._runners, take)
            first_round: Runs = {}
            time_round(self._runners, take, first_round, self._random, heartbeat)
            take.require_labels_meet(first_round[STRONGEST].answers)
            runs.update(first_round)
            yield
            for _ in range(rounds - 1):
                time_round(self._runners, take, runs, self._random, heartbeat)
                yield
            time_stages(self._in_full, take, runs, self._random, heartbeat)
        if stints := sum(map(len, self._modes)):
            label = "Measuring energy" if self._meter else "Timing at the camera's pace"
            rounds = self._plan.window_rounds
            heartbeat = self._counting(label, rounds * stints)
            for done in range(rounds):
                yield
                self.windows.append(self._window_round((done + 0.5) / rounds, heartbeat))

    def _window_round(self, share: float, heartbeat: Heartbeat) -> WindowRound:
        plan, meter = self._plan, self._meter
        strongest = [runs[STRONGEST] for runs in self.runs]
        take, start, excerpt = excerpt_at(share, self.takes, strongest, settle_s(meter) + plan.window_s)
        try:
            idle_w = idle_watts(meter, plan.window_s) if meter else math.nan
        except MeterError as error:
            logger.warning("Idle power was not measured. %s", error)
            idle_w = math.nan

        def stints(runners: Mapping[str, LoopRunner], paced: bool) -> dict[str, Stint]:
            finished = {}
            for name in shuffled(runners, self._random):
                finished[name] = run_stint(runners[name], excerpt, plan.window_s, meter, paced=paced)
                heartbeat(1)
            return finished

        return WindowRound(take, start, idle_w, *map(stints, self._modes, (True, False, True)))

    def _counting(self, label: str, total: int) -> Heartbeat:
        done = 0
        self._progress(label, done, total)

        def heartbeat(units: int) -> None:
            nonlocal done
            done += units
            self._watch.check()
            self._progress(label, done, total)

        return heartbeat


def time_stages(
    runners: Mapping[str, LoopRunner], take: Take, runs: Runs, random: np.random.Generator, heartbeat: Heartbeat
) -> None:
    """Split the start of a clip by stage. It is a pass of its own, since a GPU must then wait after every stage."""
    for runner in runners.values():
        runner.loop.stopwatch.running = True
    for turn in turns_on(take, runners, STAGED_FRAMES, random):
        for name, replies in turn.items():
            runs[name].stage_ms += [reply.stage_ms or {} for reply in replies]
        heartbeat(len(replies))
    for runner in runners.values():
        runner.loop.stopwatch.running = False

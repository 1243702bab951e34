"""Judging a detector's schedules for other settings than it is calibrated with, so that these keep a saving too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gearshift.calibration.search import judge_of, run_recipes, strongest_of
from gearshift.evaluation.recording.blocks import spread_evenly
from gearshift.evaluation.trials.detector import DetectorTrial
from gearshift.runtime.bundle.calibration import VELOCITY, Calibration, Candidate, OtherSetting, Recipe
from gearshift.runtime.bundle.manifest import COAST
from gearshift.runtime.bundle.options import DetectOptions
from gearshift.runtime.support.progress import Progress

USUAL_CONFS = (0.15, 0.4, 0.6)
"""With the bundle's own and the calibration's. Any `conf` between two of them is covered."""
MIN_LONGEST_PERIOD = 4
MAX_FRAMES = 3000


def judge_other_settings(
    trial: DetectorTrial, calibration: Calibration, progress: Progress
) -> tuple[OtherSetting, ...]:
    """Replay one line of schedules for every class and for each usual `conf`."""
    recipes, unscored = [strongest_of(calibration), *_best_line(calibration)], replace(calibration, detector={})
    by_boxes: dict[tuple[int, int], tuple[Candidate, ...]] = {}
    by_boxes[trial.box_counts()] = tuple(each for each in calibration.candidates if each.recipe in recipes)
    settings, blocks = [], spread_evenly(list(trial.recordings), MAX_FRAMES)
    for options in _others(trial.options, trial.engines.bundle.manifest.conf):
        other = trial.under(options)
        if (counts := other.box_counts()) not in by_boxes:  # else it keeps the same boxes as one that was judged
            by_boxes[counts] = ()
            if other.shows_objects:
                outcomes = run_recipes(other, unscored, blocks, partial(_relabelled, progress, options), recipes)
                by_boxes[counts] = tuple(judge_of(other, calibration, outcomes, blocks).candidates.values())
        settings.append(OtherSetting(options, by_boxes[counts], other.unverified_classes))
    return tuple(settings)


def _others(options: DetectOptions, default_conf: float) -> Iterator[DetectOptions]:
    for classes in dict.fromkeys((options.classes, None)):
        for conf in sorted({options.conf, default_conf, *USUAL_CONFS}):
            if (classes, conf) != (options.classes, options.conf):
                yield replace(options, classes=classes, conf=conf)


def _best_line(calibration: Calibration) -> list[Recipe]:
    """Return the strongest tier's schedules that differ only in their wait from the cheapest that passed."""
    passed = (each.recipe for each in calibration.ranked(calibration.costs) if each.recipe.kind in ("every", "watch"))
    best = next((each for each in passed if each.tier == calibration.strongest), Recipe("watch", calibration.strongest))
    line = [each for each in calibration.candidates if replace(each.recipe, frames=best.frames) == best]
    # Longer waits would seldom pass here when they did not there, and one that never coasted is `strongest` again.
    longest = max(best.frames, MIN_LONGEST_PERIOD)
    return [each.recipe for each in line if each.recipe.frames <= longest and {COAST, VELOCITY} & set(each.usage)]


def _relabelled(progress: Progress, options: DetectOptions, _: str, done: int, total: int | None) -> None:
    classes = "every class" if options.classes is None else "these classes"
    progress(f"Judging {classes} at conf {options.conf:g}", done, total)

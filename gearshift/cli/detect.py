"""`gearshift detect`: find objects in a video, a bag or a camera."""

from pathlib import Path
from typing import Annotated

import typer

from gearshift.cli import options, streaming
from gearshift.cli.console import progress_bar
from gearshift.runtime.policies.registry import names_for


def command(
    source: options.SourceArgument,
    bundle: Annotated[Path, typer.Option("--bundle", help="A detector's bundle, from `gearshift export`.")],
    policy: Annotated[str, typer.Option(help=f"{names_for('detect')}.")] = "auto",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write MOTChallenge rows (.txt, .csv) or every field (.jsonl).")
    ] = None,
    video: streaming.VideoOption = None,
    show: streaming.ShowOption = False,
    classes: options.ClassesOption = None,
    conf: options.ConfOption = None,
    iou: options.IouOption = 0.7,
    max_det: options.MaxDetOption = 300,
    budget_ms: streaming.BudgetOption = None,
    max_age_s: streaming.MaxAgeOption = None,
    max_strongest_age_s: streaming.MaxStrongestAgeOption = None,
    device: options.DeviceOption = "auto",
    threads: options.ThreadsOption = None,
    spin: options.SpinOption = False,
    start: options.StartOption = 0.0,
    frames: options.FramesOption = None,
    topic: options.TopicOption = None,
    fps: options.FpsOption = None,
    patience_s: streaming.PatienceOption = None,
) -> None:
    """Find objects in each frame, on the tier that the policy picks for it."""
    from gearshift.footage.output import detect_source
    from gearshift.runtime.detector import Detector

    detector = Detector(
        bundle,
        policy,
        device,
        conf=conf,
        iou=iou,
        classes=options.parse_classes(classes),
        max_det=max_det,
        # Scores cost time, and plain rows have no place for them.
        scores=bool(video or show or (out and out.suffix.lower() == ".jsonl")),
        threads=threads,
        spin=spin,
        **streaming.given(budget_ms=budget_ms, max_age_s=max_age_s, max_strongest_age_s=max_strongest_age_s),
    )
    timing = streaming.given(start_s=start, frames=frames, fps=fps, patience_s=patience_s)
    with detector, streaming.stopping_cleanly(), progress_bar() as progress:
        summary = detect_source(
            detector, source, out=out, video=video, show=show, topic=topic, progress=progress, **timing
        )
    streaming.finish(summary, f"Detections a frame: {summary.detections / summary.overall.frames:.1f}.", show)

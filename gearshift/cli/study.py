"""`gearshift study`."""

from pathlib import Path
from typing import Annotated

import typer

from gearshift.cli import options
from gearshift.cli.console import print_table, progress_bar, say
from gearshift.runtime.support.errors import UsageError

_NAMES = (
    "For a tracker: depth, proxies, thresholds or visibility. For a detector: scores, size, intervals, decomposition "
    "or dqn. For saved detections: replay."
)


def command(
    name: Annotated[str, typer.Argument(help=_NAMES)],
    bundle: Annotated[Path, typer.Argument(help="The bundle; for replay, a folder with each tier's detections.")],
    footage: Annotated[
        list[str], typer.Argument(metavar="FOOTAGE...", help="Labelled clips or a data set; for replay, a gt.txt.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the JSON file and the chart.")],
    as_published: Annotated[bool, typer.Option("--as-published", help="Undo our departures from the papers.")] = False,
    before: Annotated[
        Path | None, typer.Option(help="For depth: the bundle from before random-depth training.")
    ] = None,
    start: options.StartOption = 0.0,
    frames: options.ClipFramesOption = None,
    region: options.RegionOption = None,
    gflops: Annotated[
        list[str] | None, typer.Option(metavar="TIER=N", help="For replay: the cost of a file that is not YOLOv8's.")
    ] = None,
    conf: options.ConfOption = None,
    device: options.DeviceOption = "auto",
    threads: options.ThreadsOption = None,
    topic: options.TopicOption = None,
    fps: options.FpsOption = None,
) -> None:
    """Repeat one of the papers' studies on labelled footage."""
    from gearshift.bench.studies.findings import chart_beside
    from gearshift.bench.studies.running import REPLAY, replay_study, require_known, result_path, study
    from gearshift.footage import find_clips

    require_known(name)
    with progress_bar() as progress:
        if name == REPLAY:
            if len(footage) > 1 or as_published or before or start or frames or region or conf is not None:
                raise UsageError("The replay takes a folder of detections, one gt.txt, -o and --gflops; nothing else.")
            findings = replay_study(bundle, footage[0], out, gflops=_parse_costs(gflops or []), progress=progress)
        elif gflops:
            raise UsageError("--gflops is for the replay. A bundle knows its tiers' costs.")
        else:
            xywh = options.parse_region(region)
            clips = find_clips(
                footage, topic=topic, fps=fps, start_s=start, frames=frames, region=xywh, progress=progress
            )
            findings = study(
                name,
                bundle,
                clips,
                out,
                as_published=as_published,
                before=before,
                conf=conf,
                device=device,
                threads=threads,
                progress=progress,
            )
    say(findings.title)
    print_table(*findings.table())
    path = result_path(out, name, as_published)
    for line in (*findings.notes, f"Published: {findings.published}", f"Wrote {path} and {chart_beside(path)}"):
        say(line)


def _parse_costs(pairs: list[str]) -> dict[str, float]:
    try:
        return {tier: float(cost) for tier, cost in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError:
        raise UsageError(f"--gflops takes a file's name and its cost, as in detr=86; not {' '.join(pairs)}.") from None

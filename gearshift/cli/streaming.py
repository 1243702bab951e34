"""What `detect` and `track` share: their options, how they stop, and their closing summary."""

import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gearshift.cli.console import print_table, say

if TYPE_CHECKING:
    from gearshift.footage.output import RunSummary

INTERRUPTED_STATUS = 130
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")

VideoOption = Annotated[
    Path | None, typer.Option("--video", help="Write an annotated video: .mp4, .mov, .mkv, .avi or .webm.")
]
ShowOption = Annotated[bool, typer.Option("--show", help="Watch in a window. Space pauses and Q quits.")]
RealtimeOption = Annotated[
    bool | None,
    typer.Option(
        "--realtime/--no-realtime",
        help="Answer every frame at once, with the network in the background. Default: on for a camera or stream, and "
        "off for a file, which it plays at its own pace.",
        show_default=False,
    ),
]
PatienceOption = Annotated[
    float | None, typer.Option("--patience-s", help="How long to wait for a silent camera: 60 unless set, or inf.")
]
BudgetOption = Annotated[
    float | None, typer.Option("--budget-ms", help="Shift down to hold the mean time per frame under this.")
]
MaxAgeOption = Annotated[
    float | None, typer.Option("--max-age-s", help="The longest that `auto` may go without a network.")
]
MaxStrongestAgeOption = Annotated[
    float | None, typer.Option("--max-strongest-age-s", help="The longest that it may go without the strongest.")
]


def given(**options: float | None) -> dict[str, Any]:
    """Keep the options that the user set, so that the library's defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Take a stop from systemd, Docker or a dropped SSH link as Ctrl-C, and let no second one spoil the files."""
    handlers = {number: signal.getsignal(number) for number in signal.Signals if number.name in _STOP_SIGNALS}
    heeded = {number: handler for number, handler in handlers.items() if handler != signal.SIG_IGN}  # see nohup
    stopping = False

    def stop(*unused: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            raise KeyboardInterrupt

    for number in heeded:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in heeded.items():
            signal.signal(number, handler)


def finish(summary: "RunSummary", found: str, watched: bool) -> None:
    """Print the share of frames and the time per tier. A file that was interrupted ends the command as a failure."""
    overall = summary.overall
    rows = [
        (
            name,
            str(use.frames),
            f"{use.frames / overall.frames:.1%}",
            f"{use.mean_ms:.2f}" if use.frames else "-",
            f"{use.total_ms / overall.total_ms:.1%}",
        )
        for name, use in [*summary.tiers.items(), ("all", overall)]
    ]
    print_table(("Tier", "Frames", "Share of frames", "ms a frame", "Share of time"), rows)
    ending = "Stopped after" if summary.stopped else "Ran"
    say(f"{ending} {overall.frames} frames on {summary.device}, with {summary.switches} changes of tier. {found}")
    if summary.realtime:
        say("The networks ran in the background, so these times are each frame's wait, and leave them out.")
    if summary.health["ok"] < overall.frames:
        say(f"Health: {shares(summary.health)}.")
    if summary.over_budget:
        say(f"Over the time budget on {summary.over_budget} frames.")
    if summary.live:
        say(f"Dropped {summary.dropped} frames to stay current.")
    if summary.written:
        say(f"Wrote {' and '.join(map(_short, summary.written))}")
    elif not watched:
        say("To keep the results, add --out FILE or --video FILE. To watch, add --show.")
    if summary.stopped and not (summary.live or watched):
        raise typer.Exit(INTERRUPTED_STATUS)


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def shares(counts: Counter[str]) -> str:
    """Describe counts as "tracking 90.0%, lost 10.0%"."""
    return ", ".join(f"{name} {count / counts.total():.1%}" for name, count in counts.most_common())

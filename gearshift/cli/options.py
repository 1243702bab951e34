"""Arguments and options that several commands share."""

import math
import re
from typing import Annotated

import typer

from gearshift.runtime.support.errors import UsageError

_SOURCES = "a video, a folder of images, a ROS bag, a camera's index, a URL or a GStreamer pipeline"

# Sources stay text: as a Path, rtsp://camera would lose a slash.
SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=f"Where the frames come from: {_SOURCES}.")]
FootageArgument = Annotated[
    list[str], typer.Argument(metavar="FOOTAGE...", help=f"Each {_SOURCES}, or a whole data set's folder.")
]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu, tensorrt or cuda, with an optional :index.")]
SpinOption = Annotated[
    bool, typer.Option("--spin", help="Keep a core busy while TensorRT works: a little quicker, for more joules.")
]
ThreadsOption = Annotated[int | None, typer.Option("--threads", min=1, help="CPU threads for the networks.")]
TopicOption = Annotated[str | None, typer.Option("--topic", help="The image topic, for a bag that has several.")]
FpsOption = Annotated[
    float | None, typer.Option("--fps", help="Frames a second, for image folders or to replace a file's own times.")
]
StartOption = Annotated[
    float, typer.Option("--start", metavar="S", min=0, help="Begin this many seconds into the footage.")
]
FramesOption = Annotated[
    int | None, typer.Option("--frames", metavar="N", min=1, help="Read at most this many frames of each clip.")
]
ClipFramesOption = Annotated[
    int | None, typer.Option("--frames", "--max-frames", min=2, help="Use only so many frames of each clip.")
]
RegionOption = Annotated[
    str | None, typer.Option("--region", metavar="X,Y,W,H", help="Look only in this box of the frame, in pixels.")
]
ClassesOption = Annotated[
    list[str] | None,
    typer.Option("--classes", metavar="CLASS", help="Keep only these classes: names or numbers, with commas between."),
]
BoxOption = Annotated[
    str | None, typer.Option("--box", metavar="X,Y,W,H", help="The target in the first frame read, in pixels.")
]
ConfOption = Annotated[
    float | None, typer.Option("--conf", help="The least confidence. Default: the bundle's, 0.25 for a YOLO.")
]
IouOption = Annotated[float, typer.Option("--iou", help="Overlap above which the weaker of two boxes is dropped.")]
MaxDetOption = Annotated[int, typer.Option("--max-det", help="Keep at most this many detections in a frame.")]


def parse_classes(values: list[str] | None) -> list[str] | None:
    """Turn `--classes person,2 --classes bus` into `["person", "2", "bus"]`."""
    if not values:
        return None
    names = [name.strip() for value in values for name in value.split(",") if name.strip()]
    if not names:
        raise UsageError("--classes names no class. Give some, as in --classes person,car, or leave it out.")
    return names


def parse_box(text: str | None) -> tuple[float, float, float, float] | None:
    """Read `--box`."""
    return _parse_xywh("--box", text)


def parse_region(text: str | None) -> tuple[float, float, float, float] | None:
    """Read `--region`."""
    return _parse_xywh("--region", text)


def _parse_xywh(option: str, text: str | None) -> tuple[float, float, float, float] | None:
    """Read a box as typed, or as pasted from a label file or from Python."""
    if text is None:
        return None
    try:
        x, y, width, height = map(float, re.split(r"[,;\s]+", text.strip("()[] \t\r\n")))
    except ValueError:
        raise UsageError(f"{option} takes four numbers, X,Y,W,H, as in 120,80,64,48; not {text!r}.") from None
    if not (math.isfinite(x + y + width + height) and width > 0 and height > 0):
        raise UsageError(f"{option} needs finite numbers and a width and height above 0; not {text!r}.")
    return x, y, width, height

"""Telling from a graph's answer to one picture which of the usual layouts its outputs have."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gearshift.export.detectors.contract import SOFTMAX_CONF, Adapter
from gearshift.export.graphs.handling import Arrays
from gearshift.runtime.bundle.options import DetectOptions
from gearshift.runtime.support.errors import ModelError, UsageError

MAX_PAIRS = 300
MAX_RELATIVE_COORDINATE = 2.0
"""Boxes with no larger number are shares of the input, not pixels."""


@dataclass(frozen=True)
class Layout:
    """A graph's outputs as the runtime's `output0`, and how graphs with such outputs are usually fed."""

    description: str
    output: str
    class_count: int
    nms: bool = False
    stretch: bool = False
    normalize: bool = False
    conf: float = DetectOptions.conf


def read_outputs(path: Path, adapter: Adapter, outputs: Arrays, class_count: int) -> Layout:
    """Add the steps that turn `outputs` into `output0`. `class_count` is 0 if no names are known."""
    tables = {name: values[0] for name, values in outputs.items() if values.ndim == 3 and len(values) == 1}
    boxes = [name for name, table in tables.items() if table.shape[1] == 4 and _is_relative(table) and table.min() >= 0]
    layout = None
    if len(outputs) == len(tables) == 1:
        [(name, table)] = tables.items()
        layout = _from_one_table(path, adapter, adapter.source(name), table, class_count)
    elif boxes and all(values.ndim < 4 for values in outputs.values()):
        others = [name for name in tables if name != boxes[0] and len(tables[name]) == len(tables[boxes[0]])]
        if len(others := [name for name in others if "logits" in name] or others) == 1:
            layout = _from_queries(path, adapter, boxes[0], others[0], tables[others[0]], class_count)
    if layout is None:
        shapes = ", ".join(f"{name} {values.shape}" for name, values in outputs.items())
        raise ModelError(
            f"{path} gives {shapes}, which is not a detector's answer as Gearshift knows them; segmentation, pose and "
            "oriented boxes are not supported. Export it like YOLOv8, (1, 4 + classes, boxes), or like DETR, with "
            "logits and boxes."
        )
    if class_count not in (0, layout.class_count):
        raise UsageError(f"{path} has {layout.class_count} classes, and {class_count} are named. Name all, in order.")
    return layout


def _from_one_table(path: Path, adapter: Adapter, tensor: str, table: np.ndarray, class_count: int) -> Layout | None:
    if len(table) > 4 and _are_scores(table[4:]) and not _is_relative(table[:4]) and not _is_list(table):
        return Layout("YOLOv8's columns", tensor, len(table) - 4, nms=True)
    if table.shape[1] <= 4:
        return None
    boxes, relative = adapter.columns(tensor, 0, 4), _is_relative(table[:, :4])
    boxes = adapter.in_pixels(boxes) if relative else adapter.centred(boxes)
    if _is_list(table):
        if class_count <= table[:, 5].max():
            raise UsageError(f"{path} does not say what its classes are. Name them all with --classes, in order.")
        output = adapter.from_list(boxes, adapter.columns(tensor, 4, 5), adapter.columns(tensor, 5, 6), class_count)
        return Layout("a list of box, score and class", output, class_count, stretch=relative)
    if relative and _are_scores(table[:, 4:]):
        output = adapter.from_rows(boxes, adapter.columns(tensor, 4, table.shape[1]))
        return Layout("RT-DETR's rows", output, table.shape[1] - 4, stretch=True)
    return None


def _from_queries(path: Path, adapter: Adapter, boxes: str, logits: str, table: np.ndarray, class_count: int) -> Layout:
    queries, width = table.shape
    boxes, logits = adapter.in_pixels(adapter.source(boxes)), adapter.source(logits)
    layout = partial(Layout, class_count=class_count, stretch=True, normalize=True)
    if class_count and class_count == width - 1:
        shares = logits if _are_scores(table) else adapter.step("Softmax", logits, axis=-1)
        output = adapter.from_softmax(boxes, shares, class_count)
        return layout("DETR's queries, with a softmax", output, conf=SOFTMAX_CONF)
    if class_count == width:
        scores = logits if _are_scores(table) else adapter.step("Sigmoid", logits)
        output = adapter.from_best_pairs(boxes, scores, class_count, min(queries, MAX_PAIRS))
        return layout("DINO's queries, with a score for each class", output)
    raise UsageError(
        f"{path} gives {width} logits for a box. Name its classes with --classes or --class-file: {width - 1} if the "
        f'last logit means "no object", as in DETR, or {width} if each has its own sigmoid, as in DINO.'
    )


def _are_scores(values: np.ndarray) -> bool:
    return bool(values.min() >= -1e-6 and values.max() <= 1 + 1e-6)


def _is_relative(boxes: np.ndarray) -> bool:
    return bool(np.abs(boxes).max() <= MAX_RELATIVE_COORDINATE)


def _is_list(table: np.ndarray) -> bool:
    return table.shape[1] == 6 and _are_scores(table[:, 4]) and bool((table[:, 5] % 1 == 0).all())

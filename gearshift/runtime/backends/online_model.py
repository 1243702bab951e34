"""A model of one target against its surroundings, learnt while it is followed.

A network compares each crop with the first frame alone, so it fades as the target's looks change, and cannot tell the
target from the background that its first box held. This is ridge regression from each cell's features, with its four
neighbours', to a bump on the target. It chooses among the network's corners, and gives a second opinion on presence.
"""

import math
from collections.abc import Sequence

import numpy as np

from gearshift.runtime.backends.base import Crop, View

BUMP_CELLS = 0.8
RIDGE = 0.3
REMEMBERED_LESSONS = 25
SOLVER_STEPS, FIRST_SOLVER_STEPS = 6, 24
"""Of conjugate gradients, which start from the last weights."""
RESPONSE_WEIGHT, SIZE_WEIGHT, PLACE_WEIGHT = 8.0, 1.0, 0.3
"""What a pair of corners gains in logits by the response at its centre, and loses by its squared changes."""
NEAR_CELLS = 2
LIKELY_CORNERS = 16


class OnlineModel:
    """Learns from views of one target. Only `learn` changes it."""

    def __init__(self, view: View, xyxy: Sequence[float]) -> None:
        self._side = side = math.isqrt(len(view.features))
        self._centres = np.indices((side, side), np.float32)[::-1].reshape(2, -1).T + 0.5
        """(cells, 2): each cell's x and y."""
        self._neighbours = neighbours_in(side)
        count = self._neighbours.shape[1] * view.features.shape[1]
        self._gram, self._moment = np.zeros((count, count), np.float32), np.zeros(count, np.float32)
        self._weights, self._lessons = np.zeros(count, np.float32), 0
        self.learn(view, xyxy)

    def learn(self, view: View, xyxy: Sequence[float]) -> None:
        """Take in that the target is in this box of the frame, and nowhere else in the view."""
        rows, box = self._rows(view), self._to_cells(xyxy, view.crop)
        bump = self._bump(box.mean(axis=0), BUMP_CELLS)
        self._lessons += 1
        share = 1 / min(self._lessons, REMEMBERED_LESSONS)
        # In thin slices: one large product wakes the threads of BLAS, which then spin for far longer than it took.
        slices = (share * rows.T).reshape(-1, math.gcd(rows.shape[1], 8), len(rows))
        self._gram *= 1 - share
        self._gram += (np.ascontiguousarray(slices) @ rows).reshape(self._gram.shape)
        self._moment += share * (np.einsum("c,cf", bump, rows) - self._moment)
        self._solve(SOLVER_STEPS if self._lessons > 1 else FIRST_SOLVER_STEPS)

    def locate(self, view: View, expected_xyxy: Sequence[float]) -> tuple[np.ndarray, float]:
        """Return the target's corners in the frame, and the response there: about 0.55 on it, and 0.1 off it."""
        responses = np.einsum("cf,f", self._rows(view), self._weights).reshape(self._side, self._side)
        best = self._best_pair(view.logits, responses, self._to_cells(expected_xyxy, view.crop))
        # The network's own mean places a corner within its cell, once the rival peaks are left out.
        near = np.abs(self._centres - best[:, None]).max(axis=2) <= NEAR_CELLS
        logits = np.where(near, view.logits, -np.inf)
        mass = np.exp(logits - logits.max(axis=1, keepdims=True))
        box = mass @ self._centres / mass.sum(axis=1, keepdims=True)
        xyxy = box * view.crop.size_wh / self._side + (view.crop.left, view.crop.top)
        return xyxy.reshape(4), float(_between_cells(responses, box.mean(axis=0)[None])[0])

    def _best_pair(self, logits: np.ndarray, responses: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Return the (2, 2) corners, in cells, that the network, the model and the expected box agree on best."""
        first, second = np.argsort(-logits, axis=1)[:, :LIKELY_CORNERS]
        top_left, bottom_right = self._centres[first][:, None], self._centres[second]
        centres, sizes = (top_left + bottom_right) / 2, bottom_right - top_left
        scores = logits[0, first][:, None] + logits[1, second]
        scores += RESPONSE_WEIGHT * _between_cells(responses, centres.reshape(-1, 2)).reshape(scores.shape)
        growth = np.log(np.maximum(sizes, 0.1) / (expected[1] - expected[0]))
        scores -= (SIZE_WEIGHT * growth**2 + PLACE_WEIGHT * (centres - expected.mean(axis=0)) ** 2).sum(axis=2)
        row, column = divmod(int(scores.argmax()), len(second))
        return self._centres[[first[row], second[column]]]

    def _rows(self, view: View) -> np.ndarray:
        """Return each cell's features beside its neighbours', all of unit length, or zero beyond the crop."""
        features = view.features.astype(np.float32, copy=False)
        padded = np.zeros((len(features) + 1, features.shape[1]), np.float32)
        padded[:-1] = features / np.sqrt(np.einsum("cf,cf->c", features, features) + 1e-6)[:, None]
        return padded[self._neighbours].reshape(len(features), -1)

    def _bump(self, centre: np.ndarray, deviation: float) -> np.ndarray:
        return np.exp(-((self._centres - centre) ** 2).sum(axis=1) / (2 * deviation**2)).astype(np.float32)

    def _to_cells(self, xyxy: Sequence[float], crop: Crop) -> np.ndarray:
        return (np.reshape(xyxy, (2, 2)) - (crop.left, crop.top)) * self._side / crop.size_wh

    def _solve(self, steps: int) -> None:
        def times(vector: np.ndarray) -> np.ndarray:
            return np.einsum("ij,j", self._gram, vector) + RIDGE * vector

        direction = residual = self._moment - times(self._weights)
        for _ in range(steps):
            if (error := residual @ residual) < 1e-12:
                break
            change = times(direction)
            length = error / (direction @ change)
            self._weights += length * direction
            residual = residual - length * change
            direction = residual + (residual @ residual) / error * direction


def neighbours_in(side: int) -> np.ndarray:
    """Return (cells, 5): each cell's number and its neighbours'. One beyond the edge has the number after the last."""
    grid = np.pad(np.arange(side**2).reshape(side, side), 1, constant_values=side**2)
    around = grid[1:-1, 1:-1], grid[:-2, 1:-1], grid[2:, 1:-1], grid[1:-1, :-2], grid[1:-1, 2:]
    return np.stack(around, axis=2).reshape(side**2, -1)


def _between_cells(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return a square grid's values at (n, 2) places, in cells from its corner."""
    across, down = np.maximum(1 - np.abs(places.T[..., None] - 0.5 - np.arange(len(values))), 0)
    return (down @ values * across).sum(axis=1)

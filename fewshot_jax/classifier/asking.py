"""Chooses the inputs whose labels would teach a classifier most."""

import heapq

import numpy as np

from fewshot_jax.classifier.fitted import Answer, Fitted
from fewshot_jax.classifier.novelty import distances
from fewshot_jax.errors import UserError

MOST_ASKED = 1000
_MOST_CANDIDATES = 4000
# Chosen on validation classes. An input that brings only itself nearer is an outlier, and teaches little.
_LEAST_DOUBT, _OWN_SHARE = 0.3, 0.3


class Questions:
    """Keeps the least sure of the inputs that it is offered, so memory does not grow with their number."""

    def __init__(self, fitted: Fitted, count: int) -> None:
        if not 1 <= count <= MOST_ASKED:
            raise UserError(f"Cannot ask for {count} labels: ask for 1 to {MOST_ASKED:,} at a time.")
        self._fitted, self._count, self._heap = fitted, count, list[tuple[float, int, np.ndarray]]()

    def offer(self, row: int, answer: Answer) -> None:
        if answer.example is None:
            push = heapq.heappush if len(self._heap) < _MOST_CANDIDATES else heapq.heappushpop
            doubt = answer.doubt(self._fitted.multilabel) + _LEAST_DOUBT
            push(self._heap, (doubt, -row, self._fitted.point(answer)))

    def chosen(self) -> list[int]:
        """The rows to ask about, the most useful first.

        Each is the one that brings the doubtful inputs nearest to a labelled one (greedy facility location).
        So they are uncertain, typical of many, and unlike each other.
        """
        if not self._heap or (examples := self._fitted.points) is None:
            return []
        doubts, rows, points = map(np.array, zip(*sorted(self._heap, reverse=True), strict=True))
        centre, settle = points.mean(axis=0), self._fitted.state.space.settle
        points, examples = settle(points - centre), settle(examples - centre)
        apart = distances(points, points)
        gaps = np.full(len(points), apart.max())
        for start in range(0, len(examples), _MOST_CANDIDATES):
            gaps = np.minimum(gaps, distances(points, examples[start : start + _MOST_CANDIDATES]).min(axis=1))

        def gains(among: np.ndarray) -> np.ndarray:
            return doubts[among] @ (gaps[among, None] - apart[among]).clip(0)

        total, picks = gains(np.arange(len(points))), list[int]()
        while len(picks) < self._count and total.max() > -np.inf:
            picks.append(pick := int((total - (1 - _OWN_SHARE) * doubts * gaps).argmax()))
            nearer = np.flatnonzero(apart[pick] < gaps)
            total -= gains(nearer)
            gaps[nearer] = apart[pick, nearer]
            total += gains(nearer)
            total[(points == points[pick]).all(axis=1)] = -np.inf
        return (-rows[picks]).tolist()

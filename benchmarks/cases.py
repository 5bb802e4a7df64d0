"""The work that is timed. This module imports neither JAX nor PyTorch."""

import dataclasses

# Inner steps in training and in testing, their rate, and the parts that they change.
ADAPTATION = {
    "npmaml": (1, 1, 0.5, "body"),
    "maml": (5, 10, 0.01, "all"),
    "fomaml": (5, 10, 0.01, "all"),
    "anil": (5, 10, 0.01, "head"),
    "boil": (1, 1, 0.5, "body"),
    "protonet": (0, 0, 0.0, "none"),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """One training step, or the evaluation of some tasks, under the NP-MAML paper's protocol."""

    work: str  # train or evaluate
    method: str
    size: int = 84
    ways: int = 5
    shots: int = 1
    queries: int = 15
    filters: int = 64

    @property
    def name(self) -> str:
        return f"{self.work}-{self.method}-{self.size}px-{self.ways}way-{self.shots}shot"

    @property
    def channels(self) -> int:
        return 1 if self.size == 28 else 3

    @property
    def tasks(self) -> int:
        if self.work == "evaluate":
            return 8 if self.size > 32 else 50
        return 2 if self.shots > 1 or self.ways > 5 else 4

    @property
    def steps(self) -> int:
        in_training, in_testing, _, _ = ADAPTATION[self.method]
        return in_training if self.work == "train" else in_testing

    @property
    def rate(self) -> float:
        return ADAPTATION[self.method][2]

    @property
    def adapts(self) -> str:
        return ADAPTATION[self.method][3]

    @property
    def flops(self) -> float:
        """What the convolutions would take by the direct method."""
        widths = [self.channels] + [self.filters] * 3
        first, *others = (18 * width * self.filters * (self.size >> i) ** 2 for i, width in enumerate(widths))
        forward = first + sum(others)
        with_gradient = 2 * first + 3 * sum(others)  # The images themselves need no gradient.
        differentiated_twice = 4 * first + 9 * sum(others)
        query = with_gradient if self.work == "train" else forward
        if self.adapts in ("head", "none"):
            support = query
        elif self.work == "train" and self.method != "fomaml":
            support = self.steps * differentiated_twice
        else:
            support = self.steps * with_gradient
        return self.tasks * self.ways * (self.shots * support + self.queries * query)


CASES = (
    *(Case("train", method) for method in ADAPTATION),
    Case("train", "npmaml", shots=5),
    Case("train", "npmaml", size=32),
    Case("train", "npmaml", size=28, ways=20, queries=5),
    Case("train", "maml", size=28),
    Case("train", "boil", size=50, shots=3),  # No constant was tuned at this size.
    *(Case("evaluate", method) for method in ADAPTATION if method != "fomaml"),  # fomaml tests as maml does.
    Case("evaluate", "npmaml", size=32, shots=5),
    Case("evaluate", "protonet", size=28, ways=20, queries=5),
)

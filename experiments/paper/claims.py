"""The paper's claims, each as paired differences and the range that it asserts for them."""

import math
from typing import NamedTuple

from ..report import Found
from .design import COMPARED_BY_CKA, FC100, MINI, Test, Variant, similarity_test

AHEAD, BEHIND = (0, math.inf), (-math.inf, 0)
LEVEL, SMALL = (-1.5, 1.5), (-3, 3)
FAR_BEHIND = (-math.inf, -10)


class Check(NamedTuple):
    label: str
    first: Test
    second: Test
    asserted: tuple[float, float]
    metric: str = "accuracy"

    def verdict(self, difference: Found) -> str:
        """Whether the 95% interval lies inside the asserted range, outside it, or across an end."""
        if difference is None:
            return "missing"
        low, high = difference.mean - difference.ci95, difference.mean + difference.ci95
        if self.asserted[0] < low and high < self.asserted[1]:
            return "holds"
        return "fails" if high <= self.asserted[0] or self.asserted[1] <= low else "unclear"


def overall(verdicts: list[str]) -> str:
    return next(verdict for verdict in ("fails", "missing", "unclear", "holds") if verdict in verdicts)


def _test(
    method: str, trained: int, dataset: str = MINI, tested: int | None = None, nil: bool = False
) -> Test:
    test = Test(Variant(method, trained), dataset, tested)
    return test._replace(predictor="nil", steps=0) if nil else test


def _step(trained: int, dataset: str, tested: int, asserted: tuple[float, float]) -> Check:
    test = _test("npmaml", trained, dataset, tested)
    return Check(
        f"1 step - 0 steps; {dataset}, {trained} → {tested} shots", test, test._replace(steps=0), asserted
    )


def _leads(method: str, shots: int, dataset: str) -> Check:
    asserted = LEVEL if (method, shots, dataset) == ("boil", 1, MINI) else AHEAD
    ours, theirs = (_test(each, shots, dataset) for each in ("npmaml", method))
    return Check(f"npmaml - {method}; {dataset}, {shots}-shot", ours, theirs, asserted)


def _penult_only(method: str, shots: int, dataset: str) -> Check:
    late, whole = (_test(each, shots, dataset) for each in (f"{method}4", method))
    return Check(
        f"{method}4 - {method}; {dataset}, {shots}-shot", late, whole, LEVEL if dataset == MINI else BEHIND
    )


def _similarity(part: str, method: str, asserted: tuple[float, float]) -> Check:
    ours, theirs = (similarity_test(each, 1, MINI, 1) for each in ("npmaml", method))
    return Check(f"CKA of `{part}`, npmaml - {method}", ours, theirs, asserted, part)


def _across_domains(part: str) -> Check:
    # These two have different episodes, but pairing unrelated tasks still gives a valid interval.
    across, within = (similarity_test("npmaml", 1, dataset, 1) for dataset in (FC100, MINI))
    return Check(f"CKA of `{part}`, fc100 - mini_imagenet", across, within, BEHIND, part)


_BASELINES = ("boil", "protonet", "maml", "anil", "unicorn_maml")
_SWITCHED = _test("npmaml", 5, tested=1)

CLAIMS: dict[str, list[Check]] = {
    "NP-MAML matches BOIL in-domain at 1 shot, and otherwise leads Table 1.": [
        _leads(method, shots, dataset)
        for dataset in (MINI, FC100)
        for shots in (1, 5)
        for method in _BASELINES
    ],
    "Its step matters at 1 shot and little at 5, where it helps on CUB and hurts on FC100.": [
        _step(1, MINI, 1, (3, math.inf)),
        _step(5, MINI, 5, SMALL),
        _step(5, "cub", 5, AHEAD),
        _step(5, FC100, 5, BEHIND),
    ],
    "The step does not help a 1-shot model that is tested at 5 shots.": [
        _step(1, dataset, 5, (-math.inf, LEVEL[1])) for dataset in (MINI, FC100)
    ],
    "Trained at 5 shots and tested at 1, it is behind BOIL and ANIL with NIL, and linear ANIL collapses.": [
        Check("npmaml - boil", _SWITCHED, _test("boil", 5, tested=1), BEHIND),
        Check("npmaml - anil with NIL", _SWITCHED, _test("anil", 5, tested=1, nil=True), BEHIND),
        Check(
            "anil - anil with NIL",
            _test("anil", 5, tested=1),
            _test("anil", 5, tested=1, nil=True),
            FAR_BEHIND,
        ),
    ],
    "BOIL collapses under NIL.": [
        Check(f"NIL - linear; {shots}-shot", _test("boil", shots, nil=True), _test("boil", shots), FAR_BEHIND)
        for shots in (1, 5)
    ],
    "Adapting only `penult` is as good in-domain, and worse on FC100.": [
        _penult_only(method, shots, dataset)
        for method in ("npmaml", "boil")
        for dataset in (MINI, FC100)
        for shots in (1, 5)
    ],
    "NP-MAML's logits change least of all, and its body less than BOIL's but more than UnicornMAML's.": [
        *(_similarity("head", method, AHEAD) for method in COMPARED_BY_CKA if method != "npmaml"),
        _similarity("penult", "boil", AHEAD),
        *(_similarity(part, "unicorn_maml", BEHIND) for part in ("early", "penult")),
    ],
    "NP-MAML changes more across domains than within one.": [
        _across_domains(part) for part in ("early", "penult", "head")
    ],
}

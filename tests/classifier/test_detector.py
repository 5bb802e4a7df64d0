import pickle

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from fewshot_jax import AnomalyDetector
from tests.data.samples import encode, refused, write
from tests.experiments.test_commands import fewshot, read_csv
from tests.networks import swatches, tiny_dinov2

pytestmark = pytest.mark.xdist_group("detector")

GOOD, NEW = swatches([10, 0, 0])[0], swatches([20, 0, 0], first=100)[0]
STAINED = NEW[:4].copy()
STAINED[:, :9, -10:] = (0, 0, 255)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return tiny_dinov2(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="module")
def detector(network):
    return AnomalyDetector(network, size=56).fit(GOOD)


def test_a_stain_is_found_where_it_is(detector):
    assert detector.predict(STAINED).all()
    assert detector.predict(NEW).mean() <= 0.2
    assert [np.unravel_index(each.argmax(), (4, 4)) for each in detector.heat_maps(STAINED)] == [(0, 3)] * 4


def test_a_heat_map_is_each_patchs_distance_from_the_nearest_good_one(detector):
    good, new = (detector._inspector.embedder.all(x, "", False).reshape(-1, 16) for x in (GOOD, STAINED))
    expected = cdist(new, good, "cosine").min(axis=1).reshape(4, 4, 4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(detector)).heat_maps(STAINED), expected, atol=1e-6)


def test_copies_do_not_lower_the_threshold(network, detector):
    assert AnomalyDetector(network, size=56).fit(GOOD.repeat(2, axis=0)).threshold_ == detector.threshold_
    with refused("two different good examples"):
        AnomalyDetector(network, size=56).fit(GOOD[[0, 0]])


def test_a_trained_run_is_refused():
    with refused("no pretrained network"):
        AnomalyDetector("npmaml-mini-imagenet-2000-steps").fit(GOOD)


def test_the_command_writes_scores_and_a_heat_map_for_each_file(network, detector, tmp_path):
    write(tmp_path / "good", {f"{index}.png": encode(each) for index, each in enumerate(GOOD)})
    write(tmp_path / "parts", {"a/1.png": encode(STAINED[0]), "b/1.png": encode(GOOD[0]), "c.png": b"broken"})
    flags = ("--support=good", "--images=parts", "--output=out.csv", "--heatmaps=heat", "--size=56")
    assert "c.png is not a readable image" in fewshot(tmp_path, "detect", f"--model={network}", *flags)
    broken, stained, good = read_csv(tmp_path / "out.csv")
    assert [row["anomalous"] for row in (stained, good, broken)] == ["1", "0", ""]
    assert float(stained["score"]) == pytest.approx(detector.scores(STAINED)[0], abs=1e-4)
    red, _, blue = np.array(Image.open(tmp_path / stained["heatmap"]))[3, -4]
    assert red > blue
    assert stained["heatmap"] != good["heatmap"]
    assert "not an empty folder" in fewshot(tmp_path, "detect", *flags, status=1)

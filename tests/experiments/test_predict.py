"""`predict` and `evaluate` on a pretrained network, run as users run them."""

import html.parser
import http.server
import threading

import pytest
from PIL import Image

from experiments import outputs
from tests.data.samples import refused, write
from tests.experiments.test_commands import fewshot, read_csv
from tests.networks import swatch_files, tiny_dinov2

MARKUP = "<img src=x onerror=alert(1)>"
FLAGS = ("predict", "--support=support", "--images=images", "--output=out.csv")
TERMINATE_AFTER_TWO_IMAGES = """
import itertools, signal
from fewshot_jax.classifier.fitted import Fitted
def answers(*arguments, answers=Fitted.answers):
    yield from itertools.islice(answers(*arguments), 2)
    signal.raise_signal(signal.SIGTERM)
Fitted.answers = answers
"""


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.texts, self.sources, self.meters = [], [], []
        self.feed(text)

    def handle_data(self, data):
        self.texts.append(data.strip())

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name == "src"]
        self.meters += [float(value) for name, value in attributes if (tag, name) == ("meter", "value")]


@pytest.fixture
def folder(tmp_path):
    examples = swatch_files("red", "=red", range(4)) | swatch_files("blue", MARKUP, range(5))
    write(tmp_path / "support", examples | swatch_files("blue", "=red", [9]))
    queries = (
        swatch_files("red", "r", range(20, 23))
        | swatch_files("blue", "b", [23])
        | swatch_files("green", "g", [24])
    )
    write(tmp_path / "images", queries | {f"{MARKUP}.png": b"not a picture"})
    tiny_dinov2(tmp_path / "network")
    return tmp_path


def test_predict_writes_labels_a_page_and_a_classifier(folder):
    output = fewshot(folder, *FLAGS, "--model=network", "--report=out.html", "--save=colours.safetensors")
    assert "Leave-one-out accuracy: 90% (9 of 10 examples)." in output
    assert f"Mislabelled? support/=red/9.png looks like '{MARKUP}'" in output
    assert f"{MARKUP}.png is not a readable image" in output
    rows = {row["path"].removeprefix("images/"): row for row in read_csv(folder / "out.csv")}
    assert [rows[path]["label"] for path in ("r/20.png", "b/23.png", f"{MARKUP}.png")] == [
        "'=red",
        MARKUP,
        "",
    ]

    page = Page((folder / "out.html").read_text())
    assert {MARKUP, f"{MARKUP}.png"} <= set(page.texts)
    assert len(page.sources) == 15
    assert all(source.startswith("data:image/jpeg") for source in page.sources)
    labels = [rows[path]["label"] for text in page.texts for path in rows if path[2:] == text]
    tiles = list(zip(labels, page.meters, strict=True))
    assert len(tiles) == 5
    assert tiles == sorted(tiles, key=lambda tile: (tile[0] != MARKUP, tile[1]))

    kinds = {
        "out.csv": outputs.LABELS,
        "out.html": outputs.CONTACT_SHEET,
        "colours.safetensors": outputs.CLASSIFIER,
    }
    assert_only_earlier_outputs_are_replaced(folder, kinds)

    (folder / "support").rename(folder / "gone")
    threshold = round(max(page.meters), 4) - 0.00005  # Only those that round to the highest pass.
    fewshot(folder, "predict", "--classifier=colours.safetensors", *FLAGS[2:], f"--threshold={threshold}")
    expected = [
        row | {"label": ""} if float(row["confidence"] or 0) < threshold else row for row in rows.values()
    ]
    assert read_csv(folder / "out.csv") == expected != list(rows.values())


def test_evaluate_reports_calibration(folder):
    grid = (
        "--model=network",
        "--datasets=omniglot",
        "--tasks=10",
        "--queries=5",
        "--predictors=lda,prototype",
    )
    fewshot(folder, "evaluate", *grid, "--output=out.csv", "--plot=out.png")
    rows = read_csv(folder / "out.csv")
    assert [(row["predictor"], row["calibrated"]) for row in rows] == [("lda", "True"), ("prototype", "True")]
    assert all(0 < float(row["ece"]) < 1 and float(row["nll"]) > 0 for row in rows)
    assert Image.open(folder / "out.png").format == "PNG"
    assert_only_earlier_outputs_are_replaced(folder, {"out.csv": outputs.SCORES, "out.png": outputs.PLOT})


def assert_only_earlier_outputs_are_replaced(folder, kinds):
    others = {".csv": b"path,label\n", ".png": (folder / "images/r/20.png").read_bytes(), ".html": b"<p>"}
    others[".safetensors"] = (folder / "network/model.safetensors").read_bytes()
    for name, kind in kinds.items():
        path = str(folder / name)
        assert outputs.output_path(path, "--flag", kind) == folder / name
        with refused("is an input of this command"):
            outputs.output_path(path, "--flag", kind, [None, f"{folder}/images/../{name}"])
        (other := folder / f"other{kind.suffix}").write_bytes(others[kind.suffix])
        with refused("not an earlier output"):
            outputs.output_path(str(other), "--flag", kind)


def test_a_table_of_examples_labels_one_file_and_says_that_it_is_an_example(folder):
    (folder / "labels.csv").write_text("path,label\nimages/r/20.png,-1\nimages/b/23.png,+1\n")
    (folder / "upload").write_bytes((folder / "images/r/20.png").read_bytes())
    flags = ("predict", "--model=network", "--support=labels.csv", "--images=upload")
    assert "2 classes: +1 (1), -1 (1)." in fewshot(folder, *flags, "--output=out.csv")
    assert [(row["label"], row["example"]) for row in read_csv(folder / "out.csv")] == [("-1", "-1")]

    before = (folder / "out.csv").read_bytes()
    (folder / "upload").write_bytes(b"not a picture")
    assert "None of the 1 input(s) can be read" in fewshot(folder, *flags, "--output=out.csv", status=1)
    assert (folder / "out.csv").read_bytes() == before


def test_a_class_folder_inside_another_is_ambiguous(folder):
    write(folder / "support", swatch_files("red", "=red/more", [30]))
    [line] = fewshot(folder, *FLAGS, "--model=network", status=1).splitlines()
    assert "images in both =red and =red/more" in line


def test_a_terminated_predict_keeps_its_finished_rows_apart(folder):
    fewshot(folder, *FLAGS, "--model=network", status=1, before=TERMINATE_AFTER_TWO_IMAGES)
    assert len(read_csv(folder / "out-unfinished.csv")) == 2
    assert not (folder / "out.csv").exists()


class NoSuchModel(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        is_gated = self.path.startswith("/a/gated/resolve/v2/")
        self.send_response(403 if is_gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if is_gated else "RepoNotFound")
        self.end_headers()


def test_a_model_that_cannot_be_had_ends_in_one_line(folder):
    with http.server.HTTPServer(("127.0.0.1", 0), NoSuchModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(folder / "hub")}
        hub["HF_HUB_CACHE"] = hub["HF_HOME"]
        [line] = fewshot(folder, *FLAGS, "--model=no/such", status=1, **hub).splitlines()
        assert "a/gated@v2 is gated" in fewshot(folder, *FLAGS, "--model=a/gated@v2", status=1, **hub)
        server.shutdown()
    assert "Unknown model 'no/such'" in line
    [line] = fewshot(folder, *FLAGS, status=1, HF_HUB_OFFLINE="1", **hub).splitlines()
    assert "Cannot download facebook/dinov2-small" in line
    assert not (folder / "out.csv").exists()

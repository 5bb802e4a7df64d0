"""The labelling loop: `predict`'s further columns, its page in a browser, sorting and `score`."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from experiments.labelling import folders
from experiments.labelling.rows import Row
from experiments.outputs import write_csv
from fewshot_jax import FewShotClassifier
from fewshot_jax.data import Tokens
from fewshot_jax.data.images.pictures import Pictures
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.text.texts import Texts
from tests.data.samples import refused, write
from tests.experiments.test_commands import fewshot, read_csv
from tests.networks import sentences, sound_file, swatch_files, tiny_dinov2, tiny_encoder, tiny_whisper, tone

pytestmark = pytest.mark.xdist_group("labelling")

MARKUP = "<!--<script>"
TYPED = '=grün, "new"</script>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelling")
    write(folder / "support", swatch_files("red", "red", range(5)) | swatch_files("blue", MARKUP, range(5)))
    queries = swatch_files("red", "r", [20, 21]) | swatch_files("blue", "b", [20])
    write(folder / "images", queries | swatch_files("green", "g'\"&", [20, 21, 22]))
    tiny_dinov2(folder / "network")
    fewshot(
        folder,
        *("predict", "--model=network", "--support=support", "--images=images", "--output=out.csv"),
        *("--unknown", "--top=2", "--nearest=2", "--ask=1", "--report=out.html", "--sort=sorted"),
        "--save=first.safetensors",
    )
    return folder


def test_a_rejected_row_keeps_its_guess_and_is_worth_asking_about(folder):
    rows = read_csv(folder / "out.csv")
    assert list(rows[0])[:6] == ["path", "label", "confidence", "ask", "guess", "novelty"]
    limit = FewShotClassifier.load(folder / "first.safetensors").novelty_threshold_
    assert [row["label"] for row in rows] == [row["guess"] * (float(row["novelty"]) < limit) for row in rows]
    assert [row["label"] for row in rows[:5]] == [MARKUP, "", "", "", "red"]
    assert all(row["guess"] == row["label_1"] != row["label_2"] for row in rows)
    assert [row["path"][:8] for row in rows if row["ask"]] == ["images/g"]
    assert all(rows[-1][column].startswith("support/red/") for column in ("nearest_1", "nearest_2"))
    assert len(list(folder.glob("sorted/unlabelled/*"))) == sum(not row["label"] for row in rows)


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    problems = []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.on("console", problems.append)
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request))
        yield page
    assert not problems


def downloaded(page, table):
    with page.expect_download() as download:
        page.get_by_role("button").click()
    download.value.save_as(table)
    return table


def test_labels_that_are_corrected_in_a_browser_teach_the_next_run(folder, page, tmp_path):
    page.goto((folder / "out.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["Label these next", "No label", MARKUP, "red"]
    assert page.get_by_role("button").is_disabled()
    page.locator("#asked input[list]").fill(TYPED)
    page.locator("#class3 input[type=checkbox]").first.check()
    page.locator("#class3 input[list]").first.fill("Red ")
    page.locator("#class2 input[list]").click()  # Looking at a label neither ticks nor clears it.
    table = downloaded(page, tmp_path / "support.csv")
    assert page.locator("#class2 input[list]").input_value() == MARKUP
    said = fewshot(
        folder, "predict", "--model=network", f"--support={table}", "--images=images", "--output=next.csv"
    )
    assert f"3 classes: {MARKUP} (5), {TYPED} (1), red (6)." in said
    assert [row["label"] for row in read_csv(folder / "next.csv")][1:4] == [f"'{TYPED}"] * 3


def test_texts_keep_their_order_and_columns_and_stay_text_in_the_page(page, tmp_path):
    texts, labels = sentences(["ash", "bay"], 3)
    hostile = f'=bay1 bay2 bay3 bay0 bay1,\n"{MARKUP}"'
    rows = [("7", hostile, "x"), ("8", "", "y"), ("9", "ash1 ash2 ash3 ash0 ash1 ash2", "z")]
    write_csv(tmp_path / "new.csv", ["id", "text", "label"], rows)
    write_csv(tmp_path / "support.csv", ["text", "label"], zip(texts, labels, strict=True))
    flags = (
        "--support=support.csv",
        "--texts=new.csv",
        "--output=out.csv",
        "--report=out.html",
        "--nearest=1",
    )
    assert "new.csv line 4 has no text" in fewshot(
        tmp_path, "predict", f"--model={tiny_encoder(tmp_path / 'model')}", *flags
    )
    found = read_csv(tmp_path / "out.csv")
    assert list(found[0]) == ["text", "label", "confidence", "nearest_1", "id", "input_label"]
    assert [(row["id"], row["text"].lstrip("'"), row["input_label"]) for row in found] == rows
    assert [row["label"] for row in found] == ["bay", "", "ash"]
    assert found[2]["nearest_1"] in texts[:3]

    page.goto((tmp_path / "out.html").as_uri())
    assert page.locator("#class3 figure blockquote").inner_text() == hostile
    page.locator("#class3 input[type=checkbox]").check()
    taught = (reader := Texts(Tokens())).labelled(downloaded(page, tmp_path / "next.csv"))
    assert ([reader.cell(each) for each in taught.items], taught.labels) == (
        [*texts, hostile],
        [*labels, "bay"],
    )


@pytest.mark.slow
def test_the_page_plays_clips(page, tmp_path):
    write(tmp_path, {f"support/{p}/{n}.wav": sound_file(tone(p, n)) for p in (0, 6) for n in (0, 1)})
    write(
        tmp_path,
        {"a.flac": sound_file(tone(6, 5, 0.3, 44_100), 44_100, "FLAC"), "new.csv": b"file,site\na.flac,pond"},
    )
    flags = ("--support=support", "--audio=new.csv", "--output=out.csv", "--report=out.html")
    fewshot(tmp_path, "predict", f"--model={tiny_whisper(tmp_path / 'model')}", *flags)
    assert [(row["label"], row["site"]) for row in read_csv(tmp_path / "out.csv")] == [("6", "pond")]
    page.goto((tmp_path / "out.html").as_uri())
    page.locator("h1").click()  # A browser plays nothing before a gesture.
    seconds = page.locator("figure audio").evaluate("async (clip) => (await clip.play(), clip.duration)")
    assert seconds == pytest.approx(0.3, abs=0.15)


def test_a_saved_classifier_takes_a_new_class_and_is_scored_on_what_is_no_example(folder):
    write(folder / "more", swatch_files("green", "green", range(3)))
    test = swatch_files("red", "red", [0, 30, 31]) | swatch_files("green", "green", [30, 31])
    write(folder / "test", test | swatch_files("blue", "red", [32]))
    flags = ("--classifier=first.safetensors", "--support=more", "--test=test", "--output=scores.csv")
    said = fewshot(folder, "score", *flags, "--nounknown")
    assert "Accuracy: 80.0% (4 of 5; 95% interval 37.6% to 96.4%)." in said
    assert "1 of the inputs are examples" in said
    rows, classes = read_csv(folder / "scores.csv"), [MARKUP, "green", "red"]
    assert [row["recall"] for row in rows] == ["", "100.0", "66.7"]
    expected = confusion_matrix(
        ["green"] * 2 + ["red"] * 3, ["green"] * 2 + ["red"] * 2 + [MARKUP], labels=classes
    )
    assert [[int(row[each]) for each in classes] for row in rows] == expected.tolist()


def test_a_table_of_numbers_needs_no_model_and_takes_several_labels(tmp_path):
    random = np.random.default_rng(0)
    for name, count in (("examples", 24), ("new", 12)):
        marks = np.array([[1, 0], [0, 1], [1, 1], [0, 0]])[np.arange(count) % 4]
        values = marks * (10, 0.1) + random.normal(size=(count, 2)) * (0.3, 0.003)
        lines = (f"{a},{b},{['hot', 'wet', 'wet | hot', ''][at % 4]}" for at, (a, b) in enumerate(values))
        (tmp_path / f"{name}.csv").write_text("\n".join(["degrees,share,label", *lines]))
    fewshot(
        tmp_path, "predict", "--support=examples.csv", "--multilabel", "--inputs=new.csv", "--output=out.csv"
    )
    assert [row["label"] for row in read_csv(tmp_path / "out.csv")] == ["hot", "wet", "hot|wet", ""] * 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cells.csv", "path,label\n0.png,a|b\n1.png,\n2.png,b"),
        ("rows.csv", "path,label\n0.png,a\n1.png,\n2.png,b\n0.png,b"),
        ("columns.csv", "path,a,b\n0.png,1,1\n1.png,0,0\n2.png,0,1"),
        (
            "lists.jsonl",
            "\n".join(
                f'{{"path": "{i}.png", "labels": {x}}}' for i, x in enumerate(['["a", "b"]', [], '"b"'])
            ),
        ),
    ],
)
def test_a_table_gives_several_labels_in_any_usual_way(tmp_path, name, text):
    write(tmp_path, swatch_files("red", ".", range(3)) | {name: text.encode()})
    assert Pictures(Preprocessing(8)).labelled(tmp_path / name, several=True).labels == ("a|b", "", "b")


def test_sorting_loses_no_file_and_stays_in_its_folder(tmp_path):
    files = {"a/x.png": b"1", "b/x.png": b"2", "b/X.png": b"3", "c/x-2.png": b"4", "c/.x.png": b"5"}
    write(tmp_path / "in", files)
    classes = ["../up", "a/b", "a_b", "A_B", "..", "unlabelled", "con", "é" * 300]
    rows = [Row(str(tmp_path / "in" / name), labels) for name in files for labels in (classes, [])]
    folders.sort_into(folders.empty_folder(str(tmp_path / "out"), "--sort", []), classes, rows)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    places = list((tmp_path / "out").iterdir())
    assert len({place.name.lower() for place in places}) == len(classes) + 1
    for place in places:
        assert sorted(path.read_bytes() for path in place.iterdir()) == sorted(files.values())
    with refused("not an empty folder"):
        folders.empty_folder(str(tmp_path / "out"), "--sort", [])
    with refused("is inside"):
        folders.empty_folder(str(tmp_path / "in/new"), "--sort", [str(tmp_path / "in")])

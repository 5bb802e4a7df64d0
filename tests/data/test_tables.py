import csv
import io
import json

import numpy as np
import pytest

from fewshot_jax.data import Preprocessing, load_dataset
from tests.data.samples import contents, encode, expected, pixels, refused, write

NAMES = ["007", "7", "NA", "1e3", "Crème brûlée", "a, b", 'say "hi"', "=x;y", "A", "a"]
ROWS = [(f"photos/{c} é{n}.png", name) for c, name in enumerate(NAMES) for n in range(3)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = {path: encode(pixels(name, row % 3)) for row, (path, name) in enumerate(ROWS)}
    return write(tmp_path_factory.mktemp("table"), files)


def text(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def load(root, content):
    (root / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(root / "labels.csv", Preprocessing(16))


def assert_clean(dataset):
    got = {label: images for (_, label), images in contents(dataset).items()}
    assert got == {name: expected(name) for name in NAMES}


@pytest.mark.parametrize("seed", range(40))
def test_spreadsheet_habits_read_as_the_clean_file(root, seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    pad, slash = pick("", " "), pick("/", "\\")
    rows = [pick(("path", "label"), ("File Name", "CLASS"))]
    rows += [(ROWS[n][0].replace("/", slash), ROWS[n][1] + pad) for n in random.permutation(len(ROWS))]
    arrange = pick(list, reversed, lambda row: ["", *row, "a note", ""])
    rows = [*pick([], [["My photos"], []]), *(list(arrange(row)) for row in rows), *pick([], [["", ""], []])]
    content = text(
        rows,
        delimiter=pick(",", ";", "\t"),
        lineterminator=pick("\n", "\r\n", "\r"),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    )
    assert_clean(load(root, content.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))))


@pytest.mark.parametrize("header", [[], [("Foto", "Art")], [("ID", "survey"), ("Foto", "Art")]])
def test_two_columns_need_no_known_header(root, header):
    assert_clean(load(root, text([*header, *ROWS])))


FLAT = [(f"{c}-{n}", name, encode(pixels(name, n))) for c, name in enumerate(NAMES) for n in range(3)]
LISTED = [(f"{stem}.png", name) for stem, name, _ in FLAT]
ONE_HOT = [("filename", *NAMES), *((file, *(int(each == name) for each in NAMES)) for file, name in LISTED)]
JSON_LINES = "".join(json.dumps({"file_name": file, "label": name}) + "\n" for file, name in LISTED)
PER_SPLIT = {"train": LISTED[:18], "val": LISTED[18:24], "test": LISTED[24:]}


@pytest.mark.parametrize(
    ("given", "tables"),
    [
        ("labels.csv", {"labels.csv": text([("id", "label"), *(row[:2] for row in FLAT)])}),
        ("breeds.csv", {"breeds.csv": text([("id", "breed"), *(row[:2] for row in FLAT)])}),
        ("", {"train/metadata.csv": text([("file_name", "label"), *LISTED])}),
        ("", {"train/metadata.jsonl": JSON_LINES}),
        ("", {"train/_classes.csv": text(ONE_HOT)}),
        ("", {f"{split}.csv": text([("filename", "label"), *rows]) for split, rows in PER_SPLIT.items()}),
    ],
)
def test_the_layouts_of_public_datasets_and_labelling_tools(tmp_path, given, tables):
    files = {f"train/{stem}.png": content for stem, _, content in FLAT}
    write(tmp_path, files | {name: content.encode() for name, content in tables.items()})
    dataset = load_dataset(tmp_path / given, Preprocessing(16))
    assert_clean(dataset)
    assert "test.csv" not in tables or dataset.class_names("test") == ("A", "a")


def test_a_competitions_folder_with_ids_that_start_again_and_an_unlabelled_table(tmp_path):
    files = {f"train/{stem}.png": content for stem, _, content in FLAT} | {"test/0-0.png": FLAT[5][2]}
    tables = {"train.csv": text([("id", "label"), *(row[:2] for row in FLAT)]), "test.csv": "id\n0-0\n"}
    write(tmp_path, files | {name: content.encode() for name, content in tables.items()})
    assert_clean(load_dataset(tmp_path, Preprocessing(16)))


def test_an_id_that_names_two_files_is_refused(tmp_path):
    write(tmp_path, {"train/7.png": b"", "test/7.jpg": b""})
    with refused("'7' may be .*test/7.jpg or .*train/7.png"):
        load(tmp_path, "id,label\n7,cat\n")


def test_split_column(root):
    splits = dict.fromkeys(NAMES, "Train") | {"007": "validation", "NA": "test"}
    dataset = load(root, text([("path", "label", "split"), *((*row, splits[row[1]]) for row in ROWS)]))
    assert (dataset.class_names("val"), dataset.class_names("test")) == (("007",), ("NA",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "head two of them"),
        ("a,b,c\n{0},x,y\n", "head two of them"),
        ("path,split\n{0},train\n{1},test\n", "splits but no labels"),
        ("{0},train\n{1},Validation\n", "splits but no labels"),
        ("path,cat,dog\n{0},1,1\n", "line 2 has no label.* mark one class"),
        ("path,width,height\n{0},16,16\n", "head a column `label`"),
        ("path,label\n", "lists no images"),
        ("path,label,label\n", "two columns named 'label'"),
        ("path,label\n{0},\n", "line 2 has no label"),
        ("path,label\n{0},a,b\n", "line 2 has too many cells"),
        ('path,label\n{0},"a\n{0},b\n', "close the quote"),
        ("path,label\n\nlost.png,a\n", "line 3: there is no file 'lost.png'"),
        ("path,label\n{0},a\n./{0},b\n", "line 2 and .* line 3 give"),
        ("path,label\n{0},cat\n{1},Cat.\n", r"'cat' .*line 2.* 'Cat\.' .*line 3"),
        ("path,label,split\n{0},a,holdout\n", "line 2 has split 'holdout'"),
    ],
)
def test_bad_tables(root, content, message):
    with refused(message):
        load(root, content.format(ROWS[0][0], ROWS[1][0]))

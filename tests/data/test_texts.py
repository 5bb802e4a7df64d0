import json
from pathlib import Path

import numpy as np
import pytest

from fewshot_jax.data import Tokens, from_texts, intents, load_dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.kinds import kind_of
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.data.text.texts import Texts
from tests.data.samples import refused, write
from tests.networks import TOPICS, sentences, sound_file, tone

TEXTS, LABELS = ['Où est "ma" carte,\nsvp; merci ?', "-50% für Sie"], ["perdu", "café"]
READER = Texts(Tokens())


def quoted(delimiter, line_end="\n"):
    rows = [("ID", "Text", "Label"), *zip("12", TEXTS, LABELS, strict=True)]
    lines = (delimiter.join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows)
    return "\n".join(lines).replace("\n", line_end)


def read(found):
    return [READER.read(item, name) for item, name in zip(found.items, found.names, strict=True)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": quoted(",").encode()},
        {"a.csv": ("Tickets\r\n\r\n" + quoted(";", "\r\n")).encode("cp1252")},
        {"a.txt": quoted("\t", "\r\n").encode("utf-16")},
        {"a.csv": quoted("|").replace("-50", "'-50").replace("ü", "u\u0308").encode("utf-8-sig")},
        {
            "a.jsonl": "\n".join(
                json.dumps({"label": y, "text": x}) for x, y in zip(TEXTS, LABELS, strict=True)
            ).encode()
        },
        {"a/perdu/1.txt": TEXTS[0].encode("cp1252") + b"\r\n", "a/café/1.txt": TEXTS[1].encode("utf-16")},
    ],
)
def test_examples_are_the_same_however_they_were_saved(tmp_path, files):
    write(tmp_path, files)
    found = READER.labelled(path := tmp_path / next(iter(files)).split("/")[0])
    assert dict(zip(read(found), found.labels, strict=True)) == dict(zip(TEXTS, LABELS, strict=True))
    assert kind_of(path) == "texts"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'yes, no\n\n"so he said\n猫'),
        ("a.csv", 'text\nyes, no\n"so he said\n猫'),
        ("a.tsv", 'n\tsentence\n1\tyes, no\n2\t"so he said\n3\t猫'),
    ],
)
def test_stray_commas_and_quotes_lose_no_text(tmp_path, name, content):
    write(tmp_path, {name: content.encode()})
    assert read(READER.unlabelled(tmp_path / name)) == ["yes, no", '"so he said', "猫"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("words,label\nhello,a", "no column headed `text`, only 'words', 'label'"),
        ("about,kind\nhello,a\nwhy,question\nbye,b", "no column headed `text`"),
        ("text,kind\nhello,a", "no column headed `label`"),
        ("text,label\nhello,a\n ,b", "line 3 has no text"),
        ("text,label\nhello,a\nbye,", "line 3 has no label"),
        ("text,label\nwell, hello,a", "line 2 has too many cells"),
        ('text,label\n"hello,a\nbye,b', "check its quotes"),
        ("text,label\nhello,Ask\nbye,ask", "spell them alike"),
        ("text,text,label\nhello,bye,a", "two columns named 'text'"),
        (f"text,label\n{'a' * 100_001},b", "over 100,000 characters"),
    ],
    ids=range(10),
)
def test_a_faulty_table_is_named(tmp_path, content, cause):
    write(tmp_path, {"a.csv": content.encode()})
    with refused(cause):
        read(READER.labelled(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    ("inputs", "kind"),
    [
        (["see cat.jpg", "hello", "bye"], "texts"),
        (np.array(["hello"]), "texts"),
        ([Path("a.txt")], "texts"),
        (["gone/a.jpg", "gone/b.jgp"], "images"),
        (np.zeros((2, 8, 8, 3)), "images"),
        (["gone/a", "gone/b"], "images"),
        (["a.WAV"], "clips"),
        ([sound_file(tone(1))], "clips"),
        ([[tone(1), 8000]], "clips"),
        ([(tone(1), 8000)], "clips"),
        ([(0.5, 3), (0.2, 1)], "rows"),
    ],
)
def test_the_kind_of_inputs_in_memory(inputs, kind):
    assert kind_of(inputs) == kind


def test_notes_beside_pictures_do_not_make_a_folder_one_of_texts(tmp_path):
    write(tmp_path, {f"annotations/{n}.txt": b"0 0 1 1" for n in range(150)} | {"logo.png": b""})
    assert kind_of(tmp_path) == "texts"
    write(tmp_path, {f"cat/{n}.jpg": b"" for n in range(60)})
    assert kind_of(tmp_path) == "images"


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("a,b,label,comment\n1,2,x,fine", "rows"),
        ("h,w,label\n1,2,text", "rows"),
        ("review,stars,label\nfine,2,x", "texts"),
        ("comment,label\nfine,x", "texts"),
        ("path\na/1.wav", "clips"),
        ("path,label,recording\n1.wav,a,", "clips"),
    ],
)
def test_the_kind_of_a_table(tmp_path, content, kind):
    assert kind_of(write(tmp_path, {"a.csv": content.encode()}) / "a.csv") == kind


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", b'text\tlabel\n"great\tpos\nonly 5"\tneg', ['"great', 'only 5"']),
        ("a.txt", b"Question, where is it?\nSorry, it broke", ["Question, where is it?", "Sorry, it broke"]),
        ("a.csv", b'Tickets\ntext\nhello\n""\nText\n\n', ["hello", "", "Text"]),
        ("a.txt", "café".encode("cp1252"), ["café"]),
        ("a.txt", "Très bien!".encode("cp1252"), ["Très bien!"]),
    ],
)
def test_every_row_stays_a_row(tmp_path, name, content, texts):
    assert READER.unlabelled(write(tmp_path, {name: content}) / name).texts == texts


def test_a_dataset_depends_on_neither_form_nor_order_and_keeps_copies_out_of_its_test(tmp_path):
    texts, labels = sentences(list(TOPICS), 4)
    splits = np.repeat(["train", "val", "test"], 12).tolist()
    rows = [*zip(texts, labels, splits, strict=True), (f" {texts[0].upper()}", "ink", "test")]
    for split in set(splits):
        lines = (json.dumps({"text": x, "label": y}) for x, y, own in reversed(rows) if own == split)
        write(tmp_path / "set", {f"{split}.jsonl": "\n".join(lines).encode()})
    dataset = load_dataset(tmp_path / "set")
    assert dataset.fingerprint == from_texts(texts, labels, splits=splits).fingerprint
    assert {bytes(np.uint8(each - 1)).decode() for each in dataset.split("test").inputs} == set(texts[24:])


def test_one_long_text_lengthens_only_its_own_episodes():
    texts, labels = sentences(["ash", "bay"], 20)
    dataset = from_texts(["long " * 900, *texts[1:]], labels, splits=["test"] * 40)
    episodes = Episodes(dataset, "test", Fixed(2, 1, 1))
    drawn = [episodes.draw(0, start, 1) for start in range(40)]
    assert {episodes.take_for(each)(each.query.inputs).shape[-1] > 48 for each in drawn} == {False, True}


def test_the_bundled_intents_open_by_name():
    texts, labels = intents()
    dataset = load_dataset("hwu64")
    assert sum(len(dataset.class_names(split)) for split in dataset.splits) == len(set(labels)) == 64
    assert len(texts) == len(set(texts)) > 1600


def test_a_table_with_both_numbers_and_sentences_is_refused_as_ambiguous(tmp_path):
    write(
        tmp_path,
        {"t.csv": b"Ticket,Body,Category,Priority\n1,my parcel is late,post,2\n2,I want a refund,money,1"},
    )
    with refused("has numbers, and texts under 'Body'"):
        kind_of(tmp_path / "t.csv")

import pytest

from fewshot_jax.data import load_dataset
from tests.data.samples import class_files, encode, pixels, refused, write

OTHER_SCRIPTS = [
    ("gbk", "苹果 香蕉"),
    ("cp932", "ねこ いぬ"),
    ("cp949", "고양이 사과"),
    ("cp1251", "кошка собака"),
]


def table(folder, names, encoding):
    rows = [(f"{index}-{n}.png", name) for index, name in enumerate(names) for n in range(3)]
    write(folder, {path: encode(pixels(path, 0)) for path, _ in rows})
    (folder / "labels.csv").write_bytes(
        "".join(f"{a},{b}\n" for a, b in [("path", "label"), *rows]).encode(encoding)
    )
    return folder / "labels.csv"


def archive(folder, names, encoding):
    """Python would store the names as UTF-8, so they take the place of ASCII ones afterwards."""
    stand_ins = {chr(ord("Q") + index) * len(name.encode(encoding)): name for index, name in enumerate(names)}
    content = write(path := folder / "pictures.zip", class_files(stand_ins)).read_bytes()
    for stand_in, name in stand_ins.items():
        content = content.replace(f"{stand_in}/".encode(), f"{name}/".encode(encoding))
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("source", [table, archive])
@pytest.mark.parametrize(("encoding", "names"), OTHER_SCRIPTS)
def test_other_scripts_load_as_utf_8_and_are_refused_in_their_code_pages(source, encoding, names, tmp_path):
    dataset = load_dataset(source(tmp_path / "a", names.split(), "utf-8"), for_testing=True)
    assert set(dataset.class_names("test")) == set(names.split())
    with refused("not in UTF-8"):
        load_dataset(source(tmp_path / "b", names.split(), encoding), for_testing=True)


@pytest.mark.parametrize(("source", "encoding"), [(table, "cp1252"), (archive, "cp437")])
@pytest.mark.parametrize("names", ["café thé", "Äpfel Gemüse", "ñandú búho", "mésange héron"])
def test_western_code_pages_load(source, encoding, names, tmp_path):
    dataset = load_dataset(source(tmp_path, names.split(), encoding), for_testing=True)
    assert set(dataset.class_names("test")) == set(names.split())

import ast
import email
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_is_pure_unbounded_and_opens_omniglot_on_its_own(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")

    metadata = email.message_from_bytes(next(site.glob("*.dist-info/METADATA")).read_bytes())
    assert not [line for line in metadata.get_all("Requires-Dist") if "<" in line]
    assert [path.name for path in site.glob("*[!o]")] == ["fewshot_jax"]
    assert (site / "fewshot_jax/data_prep/splits/mini_imagenet.json").is_file()
    for package in ("configs", "data_prep", "experiments"):
        sources = {path.relative_to(ROOT) for path in (ROOT / package).rglob("*.py")}
        assert all((site / "fewshot_jax" / path).is_file() for path in sources)
    shipped = [path.relative_to(ROOT) for path in (ROOT / "fewshot_jax/shipped").rglob("*") if path.is_file()]
    assert 0 < sum((site / path).stat().st_size for path in shipped) < 2 * 10**6
    assert (site / "fewshot_jax/data/text/bundled/HWU64_NOTICE").is_file()
    assert (site / "fewshot_jax/experiments/paper/published.csv").is_file()
    images = "len(data.load_dataset('omniglot').split('val').inputs)"
    script = f"import fewshot_jax.data as data; print(data.__file__, {images})"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=site, text=True)
    assert output.split() == [str(site / "fewshot_jax/data/__init__.py"), str(172 * 4 * 20)]
    for arguments, expected in ((["methods"], "configs/npmaml.py"), (["prepare", "--help"], "--overwrite")):
        script = "from fewshot_jax.experiments.cli import main; main()"
        assert expected in subprocess.check_output(
            [sys.executable, "-c", script, *arguments], cwd=site, text=True
        )


# A package may import only those that stand before it.
LAYERS = [
    "errors",
    "targets",
    "task",
    "learner",
    "runtime",
    "nets",
    "heads",
    "inner",
    "data",
    "learners",
    "methods",
    "evaluation",
    "workdir",
    "analysis",
    "training",
    "config",
    "model",
    "sweep",
    "experiment",
    "classifier",
    "study",
]
LIBRARY = ROOT / "fewshot_jax"


def test_imports_run_one_way():
    assert {
        path.stem for path in LIBRARY.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()
    } == {
        *LAYERS,
        "__init__",
    }
    tops = ["fewshot_jax", "configs", "experiments", "data_prep", "benchmarks"]
    for layers, root, prefix in ((tops, ROOT, ""), (LAYERS, LIBRARY, "fewshot_jax.")):
        for index, layer in enumerate(layers):
            later = tuple(f"{prefix}{name}." for name in layers[index + 1 :])
            for path in [*root.glob(f"{layer}.py"), *(root / layer).rglob("*.py")]:
                assert not [name for name in imports(path) if name.startswith(later)], path


def test_the_readers_of_files_and_the_loop_know_no_kind_of_input_or_target():
    kinds = re.compile(
        r"data\.(images|vectors|generated|text|audio)\.|\.(Preprocessing|Standardisation|Tokens|LogMel|Reals)\.$"
    )
    for part in (
        "data/files",
        "training",
        "evaluation",
        "workdir",
        "model",
        "sweep",
        "experiment",
        "classifier",
        "study",
    ):
        for path in (LIBRARY / part).rglob("*.py"):
            assert not list(filter(kinds.search, imports(path))), path


def imports(path):
    """What a module imports when it runs, each with a final dot."""
    tree = ast.parse(path.read_text())
    tree.body = [
        node for node in tree.body if getattr(getattr(node, "test", None), "id", "") != "TYPE_CHECKING"
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for each in node.names:
                yield ".".join(filter(None, [getattr(node, "module", ""), each.name])) + "."

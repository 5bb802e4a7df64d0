import ast
import email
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
    assert {path.name for path in site.glob("*[!o]")} == {
        "configs",
        "data_prep",
        "experiments",
        "fewshot_jax",
    }
    assert (site / "data_prep/splits/mini_imagenet.json").is_file()
    shipped = [path.relative_to(ROOT) for path in (ROOT / "fewshot_jax/shipped").rglob("*") if path.is_file()]
    assert 0 < sum((site / path).stat().st_size for path in shipped) < 2 * 10**6
    assert (site / "experiments/paper/published.csv").is_file()
    images = "len(data.load_dataset('omniglot').split('val').images)"
    script = f"import fewshot_jax.data as data; print(data.__file__, {images})"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=site, text=True)
    assert output.split() == [str(site / "fewshot_jax/data/__init__.py"), str(172 * 4 * 20)]


def test_imports_run_one_way():
    """A package may import only those that stand before it."""
    order = ["fewshot_jax", "configs", "experiments", "data_prep", "benchmarks"]
    parts = ["nets", "heads", "inner", "methods", "analysis", "training", "study"]
    for layers, root, prefix in ((order, ROOT, ""), (parts, ROOT / "fewshot_jax", "fewshot_jax.")):
        for index, layer in enumerate(layers):
            later = tuple(prefix + name for name in layers[index + 1 :])
            for path in (root / layer).rglob("*.py"):
                assert not [name for name in imports(path) if name.startswith(later)], path


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (
                ".".join(filter(None, [getattr(node, "module", ""), each.name])) for each in node.names
            )

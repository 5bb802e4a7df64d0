import os
import subprocess
import sys

SCRIPT = """
import jax
from fewshot_jax.runtime import tune_process
tune_process()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(lambda x: x + 1)(1))
"""


def test_a_truncated_compiled_program_is_replaced_without_a_word(tmp_path):
    variables = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}

    def run():
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], env=variables | {"XDG_CACHE_HOME": tmp_path}, capture_output=True
        )
        return done.stdout.strip(), b"cache" in done.stderr

    assert run() == (b"2", False)
    [entry] = tmp_path.rglob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert run() == (b"2", False)
    assert entry.stat().st_size > 20

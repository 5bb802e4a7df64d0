from fewshot_jax.runtime.command import run

from .main import main

run(main, takes_overrides=True)

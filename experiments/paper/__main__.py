from experiments.command import run
from experiments.paper.main import main

run(main)

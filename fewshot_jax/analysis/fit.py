"""A picture of a few tasks before and after adaptation, for targets that have one."""

from typing import Any

import jax
from matplotlib.figure import Figure

from fewshot_jax.data.episodes import Episodes
from fewshot_jax.learner import Learner, Variables
from fewshot_jax.task import Outputs, Task


def plot_fit(tester: Learner, variables: Variables, episodes: Episodes, seed: int) -> Figure | None:
    def outputs(learner: Learner, tasks: Task, inputs: Any) -> Outputs:
        def solve(task: Task, inputs: jax.Array) -> Outputs:
            return learner.predict(learner.adapt(variables, task.support, jax.random.key(0)), inputs)

        return jax.jit(jax.vmap(solve))(tasks, inputs)

    def predict(tasks: Task, inputs: Any) -> dict[str, Outputs]:
        stages = {"prediction": tester}
        if tester.inner_steps:
            stages = {"after the steps": tester, "before the steps": tester.for_testing(steps=0)}
        return {name: outputs(learner, tasks, inputs) for name, learner in stages.items()}

    tasks = episodes.encoding.floats(episodes.tasks(seed, 0, episodes.target.plotted_tasks))
    return episodes.target.plot(tasks, predict, episodes.encoding.to_units)

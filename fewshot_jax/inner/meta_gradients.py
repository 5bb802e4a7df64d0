"""Meta-gradients that give the adapted weights another derivative than backpropagation's."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient

from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.inner.loop import Descent, InnerLoop, MetaGradient, Problem, Sizes
from fewshot_jax.nets.weights import Weights

_MOST_FORWARD_DIRECTIONS = 256


@jax.custom_jvp
def differentiated_as(value: Any, carrier: Any) -> Any:
    """`value`, with the derivative of `carrier`, which is not computed unless that is asked for."""
    return value


differentiated_as.defjvp(lambda primals, tangents: (differentiated_as(*primals), tangents[1]))


@dataclasses.dataclass(frozen=True)
class FirstOrder(MetaGradient):
    """Treats the inner gradients as constants."""

    def init(self, sizes: Sizes) -> Any:
        if sizes.loss:
            raise UserError("A first-order meta-gradient cannot train an inner loss: choose another one.")
        return {}

    def descend(self, loop: InnerLoop, problem: Problem) -> Descent:
        return loop.run(problem, second_order=False)


first_order = FirstOrder()


@dataclasses.dataclass(frozen=True)
class Implicit(MetaGradient):
    """Differentiates the minimum that the steps approach, not their path (Rajeswaran et al., 2019).

    It is as good as the steps have converged. Memory does not grow with them.

    Attributes:
        strength: λ of the term λ|θ - θ0|² / 2, which it adds to the inner loss, in testing too.
        solver: Inverts the Hessian by conjugate gradients (`cg`), or by a `neumann` series (Lorraine
            et al., 2020), which converges while `rate` times the largest eigenvalue is below 2.
    """

    strength: float = 2.0
    solver: str = "cg"
    iterations: int = 5
    rate: float = 0.1

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, ("cg", "neumann"))
        if not (self.strength > 0 and self.iterations > 0):
            raise UserError("An implicit meta-gradient needs a strength and iterations above 0.")

    def init(self, sizes: Sizes) -> Any:
        if sizes.update:
            raise UserError(
                "An implicit meta-gradient ignores the path to the minimum, so it cannot train an inner "
                "update: use a fixed one, such as SGD."
            )
        return {}

    def descend(self, loop: InnerLoop, problem: Problem) -> Descent:
        def tethered(weights: Weights, hyper: Any, context: Any, index: Any) -> tuple[jax.Array, None]:
            moved = optax.tree.sub(weights, context[0])
            penalty = self.strength / 2 * optax.tree.vdot(moved, moved)
            return problem.loss(weights, hyper, context[1], index)[0] + penalty, None

        def slope(weights: Weights) -> Weights:
            return jax.grad(tethered, has_aux=True)(weights, problem.hyper.loss, context, loop.steps)[0]

        context = (problem.start, problem.context)
        minimum = loop.run(stop_gradient(Problem(problem.start, problem.hyper, context, tethered))).weights
        return Descent(jax.lax.custom_root(slope, minimum, lambda _, found: found, self._solve))

    def _solve(self, hessian: Callable[[Weights], Weights], vector: Weights) -> Weights:
        solver = self._conjugate_gradients if self.solver == "cg" else self._series
        return jax.lax.custom_linear_solve(hessian, vector, solver, symmetric=True)

    def _conjugate_gradients(self, hessian: Callable[[Weights], Weights], vector: Weights) -> Weights:
        return jax.scipy.sparse.linalg.cg(hessian, vector, tol=0, maxiter=self.iterations)[0]

    def _series(self, hessian: Callable[[Weights], Weights], vector: Weights) -> Weights:
        def add_term(_: Any, total: Weights) -> Weights:
            return optax.tree.add_scale(total, self.rate, optax.tree.sub(vector, hessian(total)))

        return jax.lax.fori_loop(0, self.iterations, add_term, optax.tree.scale(self.rate, vector))


@dataclasses.dataclass(frozen=True)
class ForwardMode(MetaGradient):
    """Carries the exact derivative along the steps, once for each number that the update or the inner loss
    meta-learns (Franceschi et al., 2017). Memory does not grow with the steps.

    The network has too many weights for that, and gets the first-order meta-gradient.
    """

    def init(self, sizes: Sizes) -> Any:
        if not 0 < (count := sizes.update + sizes.loss) <= _MOST_FORWARD_DIRECTIONS:
            raise UserError(
                f"Forward mode repeats the inner loop for each number that the update and the inner loss "
                f"learn, and takes 1 to {_MOST_FORWARD_DIRECTIONS}, not {count}: use rates per tensor."
            )
        return {}

    def descend(self, loop: InnerLoop, problem: Problem) -> Descent:
        hyper, unravel = ravel_pytree(problem.hyper)

        @functools.partial(jax.jacfwd, has_aux=True)
        def differentiate(hyper: jax.Array) -> tuple[Weights, Weights]:
            weights = loop.run(stop_gradient(problem).with_hyper(unravel(hyper))).weights
            return weights, weights

        jacobian, weights = differentiate(stop_gradient(hyper))
        linear = jax.tree.map(lambda start, slopes: start + slopes @ hyper, problem.start, jacobian)
        return Descent(differentiated_as(weights, linear))

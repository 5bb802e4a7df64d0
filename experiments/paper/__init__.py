"""The NP-MAML paper's experiments, and three questions that it leaves open."""

"""Few-shot learning in JAX: NP-MAML and its baselines, composed of shared parts."""

__version__ = "0.1.0"

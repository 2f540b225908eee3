"""How much GPU memory a Mixture-of-Experts model takes when vLLM serves it."""

__version__ = "0.1.0"

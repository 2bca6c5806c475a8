"""Checkpoints on text, against llama.cpp and plain Transformers. `python -m benchmarks.language` prints the figures."""

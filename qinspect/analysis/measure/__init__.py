"""Measures a model's weights, activations and outputs."""

"""Measures a model's constants, which needs no inputs and no runtime."""

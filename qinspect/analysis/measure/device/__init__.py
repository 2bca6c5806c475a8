"""Compares a device's tensors with what the model computes from them."""

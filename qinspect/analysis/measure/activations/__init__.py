"""Runs a model on the user's inputs, and measures the tensors that it computes."""

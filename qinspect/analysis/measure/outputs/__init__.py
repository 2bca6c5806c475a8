"""Measures how far a model's outputs are from those of another run. `model.judge` grades the results.

`compared` chooses the tensors, `kinds` and `padding` find out how to read them, and `plan` puts that together.
`comparison` then streams runs through the `meters`.
"""

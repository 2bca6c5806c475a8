"""A model, its reference, their pairing and the inputs, opened once in each process."""

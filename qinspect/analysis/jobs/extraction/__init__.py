"""Both sides of `qinspect extract`, which writes one layer as a small model."""

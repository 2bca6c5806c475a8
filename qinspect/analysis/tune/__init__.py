"""Changes a model's quantizers: calibration, edits, ranking and repair."""

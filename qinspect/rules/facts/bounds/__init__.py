"""Interval analysis: bounds on every tensor's values, for each channel, that hold whatever the inputs.

An interval's arrays broadcast against its tensor, and vary along one axis at most: their shape is () or
(channels, 1, ..., 1). The bounds leave room for float32 rounding and for the ways in which integer kernels round.
They say nothing of a run in which NaN appears.
"""

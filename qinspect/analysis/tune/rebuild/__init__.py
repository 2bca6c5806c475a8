"""Quantizes a float model anew, for accuracy at speed. It knows no file format, and its result is a `Recipe`.

`sites` finds the layers, and `statistics` watches their inputs. `balance` decides how an input is rounded, and
`rounding` rounds the weights. `dense` and `convolutions` apply both, and `draft` puts a recipe together.
"""

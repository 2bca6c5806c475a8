"""Repairs a copy of a model.

`whole` runs the steps. `mend` needs only the file.
With inputs, `rebuilding` and `improve` make offers from some of them, within `costs`, and `verify` judges on the rest.
`keeping` and `entry` say what must not change, and `interface` what callers will notice.
"""

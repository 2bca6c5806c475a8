"""Repairs a copy of a model.

`whole` runs the steps. `mend` needs only the file.
With inputs, `improve` searches on some of them and `verify` judges on the rest.
`keeping` and `entry` say what must not change, and `interface` what callers will notice.
"""

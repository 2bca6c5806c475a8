"""The backends that a model can be deployed on: what each accepts, and how it rounds.

A *target* is the backend that the user deploys on. Rules apply its limits, and it never changes how a model is run.
An *arithmetic* is a named way of rounding integer layers. Replay follows that of the engine which ran the model.
A *resolver* is one of LiteRT's kernel sets, and concerns that engine alone.
"""

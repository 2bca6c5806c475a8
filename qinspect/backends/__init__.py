"""The backends that a model can be deployed on: what each accepts, and how it rounds."""

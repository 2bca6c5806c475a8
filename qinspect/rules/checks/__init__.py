"""The rules. Every module here is searched for functions decorated with `registry.rule`."""

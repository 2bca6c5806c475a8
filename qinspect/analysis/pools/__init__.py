"""Runs many tasks on threads, in processes or on a cluster."""

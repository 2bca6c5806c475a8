"""Runs an inspection or a repair, with the runtimes and kernels in a child process."""

"""Builds an Inspection, and answers questions that need nothing else: order, differences and probes."""

"""Runs IR models on OpenVINO's CPU plugin."""

"""Thresholds, metrics, intervals and concept fidelity."""

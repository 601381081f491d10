"""Vocabularies and concept detectors."""

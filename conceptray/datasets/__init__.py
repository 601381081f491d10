"""Readers for each layout, splits and the audit."""

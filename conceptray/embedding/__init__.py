"""Backbones, the one pass over the images, and the store that it fills."""

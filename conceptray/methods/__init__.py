"""Each method fits on arrays and returns scores."""

"""The limits on input. Each is far above real use, and is checked before the work that it bounds."""

MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 500_000_000
MAX_TABLE_BYTES = 4_000_000_000
MAX_ROWS = 20_000_000
MAX_TRIALS = 50_000
MAX_FOLDS = 100
MAX_CONCEPTS = 60  # Beside the measured ones.

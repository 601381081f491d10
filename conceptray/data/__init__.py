"""Cases: their tables, labels, splits, images and audit."""

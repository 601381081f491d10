"""Ways from features to a diagnosis. Each is an object in a file of its own."""

"""The one pass over the images: what is missing from the store, and how it is computed."""

"""The networks that turn pixels into vectors."""

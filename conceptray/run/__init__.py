"""The order of the stages, the names of their work, and what a run leaves behind."""

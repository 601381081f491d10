"""From trials' outcomes and the held-out labels to a run's tables."""

"""From scores and held-out labels to metrics, intervals, comparisons and the proof of the concepts."""

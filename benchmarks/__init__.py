"""Speed and scale, measured side by side. Run each module from the repository's root: python -m benchmarks.NAME."""

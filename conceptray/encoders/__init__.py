"""The backbones and the code that runs them."""

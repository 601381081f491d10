"""What is done to one image's pixels without a backbone."""

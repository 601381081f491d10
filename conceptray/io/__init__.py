"""Files on a disk or on S3, errors, and the terminal."""

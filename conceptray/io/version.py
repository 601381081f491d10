"""The release, which runs record."""

VERSION = "0.3.2"

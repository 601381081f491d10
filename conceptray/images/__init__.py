"""Decoding, masks, measurements and the lesion segmenter."""

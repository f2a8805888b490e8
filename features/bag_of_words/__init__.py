"""Bag of visual words: codebooks, word maps and spatial pyramid histograms."""

"""Dense SIFT and its colour variants."""

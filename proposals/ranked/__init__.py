"""The ranked mode: learned models that refine and rank the boxes of a region pool."""

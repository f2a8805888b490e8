"""The content-addressed cache of computed arrays."""

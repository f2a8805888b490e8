"""Dataset discovery: listing files, pairing images with labels, and resolving splits."""

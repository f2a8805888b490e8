"""Reading and writing detection results and proposal files."""

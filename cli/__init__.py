"""The `seldet` command line: argument parsing, progress and printing. It contains no algorithms."""

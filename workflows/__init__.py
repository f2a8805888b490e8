"""The Python entry point of each command: check, propose, detect, evaluate and demo."""

"""The `detect` workflow: inputs, validation, the main loop, outputs, drawings and the summary."""

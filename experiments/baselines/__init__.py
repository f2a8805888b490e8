"""The proposal methods that the experiments compare with."""

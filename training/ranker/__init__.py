"""Training the proposal ranker of the `ranked` mode."""

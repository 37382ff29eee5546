"""All that knows how earlier releases stored their models, checkpoints and pickles."""

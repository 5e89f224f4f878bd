"""Reading researchers' files, and writing models and results."""

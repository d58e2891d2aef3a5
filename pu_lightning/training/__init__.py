"""The training recipe and the run that surrounds it."""

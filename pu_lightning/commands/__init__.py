"""One module per command, each with a `main` that takes the rest of the command line."""

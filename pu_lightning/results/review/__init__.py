"""What to ask people about a finished run, as a table and as a page."""

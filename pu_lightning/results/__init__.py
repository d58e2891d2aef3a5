"""What a trained classifier says about the data, as files and text."""

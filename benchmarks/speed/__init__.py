"""Whole commands, each beside what people write without this package."""

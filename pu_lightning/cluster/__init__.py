"""Runs as Slurm jobs. Only `sizing` imports torch."""

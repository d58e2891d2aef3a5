"""Runs as Slurm jobs. Nothing here imports torch."""

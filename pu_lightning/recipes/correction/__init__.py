"""Corrects a trained classifier for how its labels were picked, and by what people have answered since."""

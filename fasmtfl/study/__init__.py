"""Whole analyses: comparing models, and saying how sure their results are."""

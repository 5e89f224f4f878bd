"""Plots, the HTML report and the folder of results. Nothing here fits a model."""

"""The model that `auto` uses for recordings: a label for every moment, from stored rows.

Shapes use T steps of the model's own rate, R rows of an input, D features, K labels, S states and G tracks.
"""

"""Filling the store with the rows that a recipe needs."""

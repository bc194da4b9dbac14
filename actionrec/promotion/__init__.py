"""Comparing a challenger with the champion."""

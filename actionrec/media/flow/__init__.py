"""Estimating optical flow."""

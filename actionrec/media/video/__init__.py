"""Decoding videos and folders of frames."""

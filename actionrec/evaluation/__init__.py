"""Metrics, the report and the promotion gate."""

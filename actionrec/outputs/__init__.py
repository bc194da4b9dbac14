"""Answers as files: tables, pictures and videos."""

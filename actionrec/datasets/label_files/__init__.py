"""Files that list labels."""

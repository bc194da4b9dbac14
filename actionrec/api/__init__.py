"""The verbs, one to a file. None imports another, except the demo."""

"""From labelled video to a registered action model."""

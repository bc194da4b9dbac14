"""Generated clips of a stick figure, for the demo and the tests."""

"""The models of the recipe `auto`, and the descriptors that they classify."""

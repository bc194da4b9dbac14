"""Public data sets in their own layouts."""

LAYOUTS: dict = {}


def recognise(tree: object) -> str | None:
    return None

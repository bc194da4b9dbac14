"""The workspace that actionrec 0.1.0 wrote. See `tests/data/format-1/write_workspace.py`."""

import json
from pathlib import Path

WRITTEN = Path(__file__).parents[1] / "data/format-1"
EXPECTED = json.loads((WRITTEN / "expected.json").read_text())

"""The command line, run as a user runs it."""

import json
import subprocess
import sys


def actionrec_command(*arguments, **options):
    command = [sys.executable, "-m", "actionrec", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def actionrec_json(*arguments, **options):
    done = actionrec_command(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)

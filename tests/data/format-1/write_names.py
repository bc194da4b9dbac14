"""Wrote `names.json` with actionrec 0.1.0: the commands, arguments, recipes and options that users know."""

import inspect
import json
from pathlib import Path

import typer

import actionrec
from actionrec.cli import app
from actionrec.inference.model import Model

commands = typer.main.get_command(app).commands
functions = {name: getattr(actionrec, name) for name in actionrec.__all__ if name != "ActionrecError"}


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        "positional": [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD],
        "keyword": [each.name for each in parameters if each.kind == each.KEYWORD_ONLY],
    }


names = {
    "commands": {
        name: [option for each in command.params for option in each.opts if option.startswith("-")]
        for name, command in commands.items()
    },
    "functions": {name: arguments(function) for name, function in functions.items()},
    "methods": {name: arguments(getattr(Model, name)) for name in ("predict", "timeline")},
    "recipes": {name: actionrec.recipes(name) for name in actionrec.recipes()},
}
sections = (
    f'"{title}": {{\n'
    + ",\n".join(f" {json.dumps(name)}: {json.dumps(each)}" for name, each in section.items())
    + "\n}"
    for title, section in names.items()
)
Path(__file__).with_name("names.json").write_text("{" + ",\n".join(sections) + "}\n")

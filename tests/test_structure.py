"""Rules about the package as a whole. The order of its layers is checked by `lint-imports`."""

import graphlib
import inspect
import re

import grimp
import pytest

import actionrec
from actionrec.inference.model import Model

PUBLIC = {name: getattr(actionrec, name) for name in actionrec.__all__ if name != "ActionrecError"}
PUBLIC |= {f"Model.{name}": each for name, each in vars(Model).items() if name[0] != "_"}


def test_no_modules_import_each_other_in_a_cycle():
    """Imports within functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("actionrec", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert "actionrec.tracking.backend" in imports["actionrec.workspace"]
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the modules


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_docstring_says_what_it_does_and_describes_every_argument(name):
    summary, _, arguments = (inspect.getdoc(PUBLIC[name]) or "").partition("\nArgs:\n")
    assert len(summary.split()) > 3 and not summary.startswith("Returns")
    expected = [each for each in inspect.signature(PUBLIC[name]).parameters if each != "self"]
    assert re.findall(r"^    (\w+): \S", arguments, re.MULTILINE) == expected

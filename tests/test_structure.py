"""Rules about the package as a whole. The order of its layers is checked by `lint-imports`."""

import graphlib

import grimp


def test_no_modules_import_each_other_in_a_cycle():
    """Imports within functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("actionrec", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert "actionrec.tracking.backend" in imports["actionrec.workspace"]
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the modules

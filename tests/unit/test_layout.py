"""The shape of the source. Its layers are checked by `lint-imports`."""

from pathlib import Path

import grimp

import ccsfs


def import_cycles():
    """Each largest set of modules that all import each other, if only indirectly or for types."""
    graph = grimp.build_graph("ccsfs", "coordinator", cache_dir=None)
    imported = {module: graph.find_upstream_modules(module) for module in graph.modules}
    cycles = {
        frozenset({module, *(other for other in others if module in imported[other])})
        for module, others in imported.items()
    }
    return [sorted(cycle) for cycle in cycles if len(cycle) > 1]


def test_no_import_cycle_has_more_than_four_modules():
    assert [cycle for cycle in import_cycles() if len(cycle) > 4] == []


def test_the_package_has_at_most_five_loose_modules():
    assert 1 <= len(list(Path(ccsfs.__file__).parent.glob("*.py"))) <= 5

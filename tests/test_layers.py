"""Imports point down, and never in a circle. docs/architecture.md has the layers."""

import ast
import graphlib
from functools import cache

import pytest

from tests.helpers import ROOT

LAYERS = [
    {"__init__", "__main__", "api", "cli", "cluster", "commands"},
    {"run"},
    {"results"},
    {"recipes"},
    {"data"},
    {"model"},
    {"heads", "mix_ups"},
    {"distributed", "errors", "interruptions", "startup", "ranks", "storage", "terminal"},
]
PACKAGE = ROOT / "pu_lightning"
SOURCES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports_in(source):
    """Also those within a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import hides its layer"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_modules_in(source):
    for name in imports_in(source):
        if name.split(".")[0] == "pu_lightning":
            name = name.partition(".")[2]
            yield next(known for known in (name, name.rpartition(".")[0], "__init__") if known in SOURCES)


@cache
def graph():
    return {module: set(own_modules_in(path.read_text())) for module, path in SOURCES.items()}


def depth(module):
    (found,) = [index for index, layer in enumerate(LAYERS) if module.split(".")[0] in layer]
    return found


def upward_imports(imports):
    return [(module, used) for module in imports for used in imports[module] if depth(used) < depth(module)]


def test_no_import_points_up():
    assert upward_imports(graph()) == []


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(graph()).static_order())) == len(SOURCES)


@pytest.mark.parametrize(
    "planted",
    [
        "if TYPE_CHECKING:\n    from pu_lightning.results.counts import count",
        "def later():\n    import pu_lightning.results.counts",
        "from pu_lightning.results import counts",
    ],
)
def test_a_planted_import_is_caught(planted):
    imports = graph() | {"data.splits": set(own_modules_in(planted))}
    assert upward_imports(imports) == [("data.splits", "results.counts")]
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports).prepare()


def test_no_recipe_can_reach_the_truth():
    reached, waiting = set(), {module for module in SOURCES if module.startswith("recipes.")}
    while waiting:
        reached |= waiting
        waiting = {used for module in waiting for used in graph()[module]} - reached
    assert not reached & {"data.truth", "data.simulation"}


def test_results_know_neither_recipe():
    used = {used for module in SOURCES if module.startswith("results.") for used in graph()[module]}
    assert {module for module in used if module.startswith("recipes.")} <= {"recipes.evidence", "recipes.plan"}


def test_the_private_parts_of_libraries_that_are_used_are_these():
    """Each has its reason beside it, and a test that breaks if it goes."""
    imported = {name for path in SOURCES.values() for name in imports_in(path.read_text()) if "._" in name}
    assert imported == {"torch._functorch.config", "submitit.slurm.slurm._make_sbatch_string"}
    assigned = {
        node.attr
        for path in SOURCES.values()
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.startswith("__")
        if not (isinstance(node.value, ast.Name) and node.value.id == "self")
    }
    assert assigned - {"_exit"} == {"_broadcast_sigterm_tensor"}  # `os._exit` is public, for all its name.

"""Static checks of the package's layering: which module may import what, and which may name a command-line flag."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import click
import pytest

from elan_isl.cli import COMMANDS

PACKAGE = "elan_isl"
PACKAGE_DIRECTORY = Path(__file__).parents[1] / PACKAGE
LAYERS = [
    "elan_isl.errors",
    "elan_isl.notices",
    "elan_isl.version",
    "elan_isl.options",
    "elan_isl.regions",
    "elan_isl.spans",
    "elan_isl.results",
    "elan_isl.storage",
    "elan_isl.eaf",
    "elan_isl.tiers",
    "elan_isl.video",
    "elan_isl.corpus",
    "elan_isl.compute",
    "elan_isl.keypoints",
    "elan_isl.tracking",
    "elan_isl.tasks",
    "elan_isl.tasks.segmentation",
    "elan_isl.tasks.gloss_recognition",
    "elan_isl.tasks.fingerspelling",
    "elan_isl.tasks.similarity",
    "elan_isl.tasks.review",
    "elan_isl.training",
    "elan_isl.reports",
    "elan_isl.synthetic",
    "elan_isl.commands",
    "elan_isl",
    "elan_isl.plugin",
    "elan_isl.web",
    "elan_isl.cli",
    "elan_isl.__main__",
]
"""A module may import only from its own layer and earlier ones. The layer "elan_isl" is the public API."""
COMMAND_LINE_PATTERN = re.compile(r"elan-isl [a-z-]+(?: (?:--[a-z-]+|[A-Z]+\b))*")


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))}


def is_within(module, *packages):
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def get_layer_index(module):
    layer = max((layer for layer in LAYERS if is_within(module, layer)), key=len)
    return LAYERS.index(layer)


def find_imported_modules(module, tree):
    """Yield every module that `tree` imports, including imports inside functions and under TYPE_CHECKING."""
    package = module if MODULE_PATHS[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in MODULE_PATHS else source


@pytest.fixture(scope="module")
def syntax_trees():
    return {module: ast.parse(path.read_bytes()) for module, path in MODULE_PATHS.items()}


@pytest.fixture(scope="module")
def imports(syntax_trees):
    """The sorted (importer, imported) pairs of module names."""
    pairs = {
        (module, imported) for module, tree in syntax_trees.items() for imported in find_imported_modules(module, tree)
    }
    return sorted(pairs)


@pytest.fixture(scope="module")
def internal_imports(imports):
    """The imports within the package, except those of its `__init__`, which re-exports each function lazily."""
    pairs = [(module, imported) for module, imported in imports if module != PACKAGE and is_within(imported, PACKAGE)]
    assert pairs
    return pairs


def test_every_module_belongs_to_a_layer():
    unassigned_modules = [module for module in MODULE_PATHS if LAYERS[get_layer_index(module)] == PACKAGE]
    assert unassigned_modules == [PACKAGE]


def test_modules_import_only_from_earlier_layers(internal_imports):
    violations = [
        f"{module} imports {imported}"
        for module, imported in internal_imports
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_import_graph_has_no_cycle(internal_imports):
    sorter = TopologicalSorter()
    for module, imported in internal_imports:
        sorter.add(module, imported)
    sorter.prepare()  # This raises CycleError, which lists the modules of the cycle.


@pytest.mark.parametrize(
    ("library", "allowed_importer"),
    [("torch", "elan_isl.training"), ("onnxruntime", "elan_isl.compute.onnx_runtime")],
)
def test_library_is_imported_only_by_its_wrapper(imports, library, allowed_importer):
    importers = {module for module, imported in imports if is_within(imported, library)}
    assert importers
    assert sorted(module for module in importers if not is_within(module, allowed_importer)) == []


@pytest.mark.parametrize("front_end", ["elan_isl.cli", "elan_isl.plugin", "elan_isl.web"])
def test_front_end_does_not_import_tasks_tracking_or_training(internal_imports, front_end):
    violations = [
        f"{module} imports {imported}"
        for module, imported in internal_imports
        if is_within(module, front_end)
        and is_within(imported, "elan_isl.tasks", "elan_isl.tracking", "elan_isl.training")
        and imported != "elan_isl.tasks.fingerspelling.alphabet"  # It holds only constants that summaries show.
    ]
    assert violations == []


def test_library_strings_name_no_command_line_flag(syntax_trees):
    """A whole command line, such as "elan-isl check --write-settings", is valid advice in every front end."""
    options = [parameter for command in COMMANDS for parameter in command.params if isinstance(parameter, click.Option)]
    flags = {flag for option in options for flag in option.opts}
    assert "--tier" in flags
    violations = [
        f"{module}:{node.lineno} names {flag}"
        for module, tree in syntax_trees.items()
        if not is_within(module, "elan_isl.cli")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in re.findall(r"--[a-z][a-z-]*", COMMAND_LINE_PATTERN.sub("", node.value))
        if flag in flags
    ]
    assert violations == []

"""The package as a whole: its layers, its import graph, and its doctests."""

import ast
import doctest
import importlib
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["runtime"],
    ["imaging"],
    ["datasets"],
    ["proposals", "features", "evaluation"],
    ["detector"],
    ["training"],
    ["workflows"],
    ["experiments"],
    ["cli"],
]
LAYER_INDICES = {directory: index for index, directories in enumerate(LAYERS) for directory in directories}
SOURCE_PATHS = [path for directory in LAYER_INDICES for path in sorted((ROOT / directory).rglob("*.py"))]


def find_imported_paths(path):
    """Yield the modules of this package that `path` imports, in functions and for type checking too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            target_path = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                candidate_paths = (
                    target_path / f"{alias.name}.py",
                    target_path / "__init__.py",
                    target_path.with_suffix(".py"),
                )
                yield next(candidate for candidate in candidate_paths if candidate.is_file())
        elif isinstance(node, ast.Import | ast.ImportFrom):
            module_names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            )
            assert not {module.split(".")[0] for module in module_names} & {"seldet", *LAYER_INDICES}, (
                f"absolute import in {path}"
            )


@pytest.mark.parametrize("directory", LAYER_INDICES)
def test_directory_imports_only_lower_layers(directory):
    for path in (ROOT / directory).rglob("*.py"):
        dependencies = {
            imported_path.relative_to(ROOT).parts[0] for imported_path in find_imported_paths(path)
        }
        for dependency in dependencies - {directory, "__init__.py"}:
            assert LAYER_INDICES[dependency] < LAYER_INDICES[directory], path


def test_import_graph_has_no_cycle():
    graph = {path: set(find_imported_paths(path)) for path in SOURCE_PATHS}
    assert set(TopologicalSorter(graph).static_order()) >= set(SOURCE_PATHS)


def test_detection_does_not_import_training_libraries():
    script = "import sys, seldet.cli.detect; print(sorted({'sklearn', 'seldet.training'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True).strip() == "[]"


def test_every_package_is_installed():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    directories = {ROOT, *(path.parent for path in SOURCE_PATHS)}
    assert set(packages) == {".".join(["seldet", *path.relative_to(ROOT).parts]) for path in directories}


@pytest.mark.parametrize(
    "module_name",
    [
        ".".join(["seldet", *path.relative_to(ROOT).with_suffix("").parts])
        for path in SOURCE_PATHS
        if ">>>" in path.read_text(encoding="utf-8")
    ],
)
def test_doctests_pass(module_name):
    assert doctest.testmod(importlib.import_module(module_name)).failed == 0

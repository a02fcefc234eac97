"""The tree's rules: imports point down, form no circle, and a class name has one meaning."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import kmeans

# Lowest first. A module may import from its own package and from the layers before it.
LAYERS = [
    {"wording", "schema", "dask_internals"},
    {"kernels"},
    {"engine"},
    {"algorithms"},
    {"monitoring"},
    {"fitted"},
    {"storage", "charts"},
    {"reading"},
    {"preprocessing"},
    {"job"},
    {"updating", "curation"},
    {"model"},
    {"fitting", "sweeping"},
    {"many", "deduplicating"},
    {"report", "estimators", "loading"},
    {"command"},
    {"__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}
WITHOUT_DASK = {"kernels", "algorithms"}

ROOT = Path(kmeans.__file__).parent
MODULES = {
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): tree
    for file in ROOT.rglob("*.py")
    if file != ROOT / "__init__.py"  # it only gives the public names, each on first use
    for tree in [ast.parse(file.read_text())]
}


def imports(tree):
    """The modules that `tree` imports anywhere: inside functions, and for type checking, too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_imports_point_down():
    wrong = []
    for module, tree in MODULES.items():
        own = module.split(".")[1]
        for imported in imports(tree):
            package, layer, *_ = *imported.split("."), own
            if package == "kmeans":
                is_wrong = layer != own and RANK[layer] >= RANK[own]
            else:
                is_wrong = package in ("dask", "distributed") and own in WITHOUT_DASK
            wrong += [f"{module} imports {imported}"] * is_wrong
    assert wrong == []


def test_no_modules_form_a_circle():
    graph = {module: set(imports(tree)) & set(MODULES) for module, tree in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_no_class_name_is_used_twice():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []

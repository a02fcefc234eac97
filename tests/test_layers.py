import ast
from pathlib import Path

import kmeans

# Lowest first. A module may import from its own layer and from those before it.
LAYERS = [
    {"wording"},
    {"kernels"},
    {"engine"},
    {"algorithms"},
    {"storage", "monitoring"},
    {"reading", "preprocessing", "job", "model", "fitting", "sweeping"},
    {"report", "estimators", "command", "__init__", "__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}
STRANGERS = {"kernels": {"dask", "distributed"}, "algorithms": {"dask", "distributed", "engine"}}


def imports(file):
    """What a file imports as it loads: the names under `kmeans`, and other packages."""
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield (prefix + alias.name).removeprefix("kmeans.").split(".")[0]


def test_imports_point_down():
    root, wrong = Path(kmeans.__file__).parent, []
    for file in root.rglob("*.py"):
        own = file.relative_to(root).parts[0].removesuffix(".py")
        wrong += [
            f"{file.relative_to(root)} imports {name}"
            for name in imports(file)
            if RANK.get(name, 0) > RANK[own] or name in STRANGERS.get(own, ())
        ]
    assert wrong == []

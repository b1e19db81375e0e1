"""Imports run one way. Those inside functions, and those for type checking, count too."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from tests.support.needs import ROOT

# Lowest first. A module may import its own layer and those before it. Its layer is that of its longest listed prefix.
LAYERS = [
    "core events",
    "models kernels demo",
    "audio features messaging",
    "gmm clustering formats.saved_events",
    "conditions",
    "speakers",
    "models.loading",
    "storage",  # A migration runs the voice models.
    "label_sets reports collection",
    "formats",
    "reports.plots reports.evaluation",
    "pipeline",
    "daemon",
    "api",
    "voices",
    "integrations testing",
    "cli __main__",
]
MODEL_CONSUMERS = {"audio", "features", "gmm", "kernels", "clustering", "conditions", "speakers", "label_sets"}
DOCUMENTED_MODULES = {"__init__", "__main__", "events", "testing", "voices"}
MAX_MODULES_PER_DIRECTORY = 14


def get_layer(module):
    layers = {f"streamclust.{name}.": index for index, names in enumerate(LAYERS) for name in names.split()}
    prefixes = [prefix for prefix in layers if f"{module}.".startswith(prefix)]
    assert prefixes, f"{module} is not in LAYERS"
    return layers[max(prefixes, key=len)]


def get_package(module):
    return module.split(".")[1]


@pytest.fixture(scope="module")
def imports():
    """For each module, the project's modules that it imports."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("streamclust/**/*.py")
    }
    del paths["streamclust"]

    def list_imports(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in paths else node.module for name in names)

    return {module: set(list_imports(path)) & paths.keys() for module, path in paths.items()}


def test_no_module_imports_a_higher_layer(imports):
    layers = {module: get_layer(module) for module in imports}
    assert [(module, other) for module in imports for other in imports[module] if layers[other] > layers[module]] == []


def test_only_pause_api_imports_daemon(imports):
    importers = {module for module in imports if "daemon" in map(get_package, imports[module])}
    assert {module for module in importers if get_package(module) in {"api", "voices"}} == {"streamclust.api.pause"}


def test_no_cycle_and_no_model_loading_below_pipeline(imports):
    loaders = {"streamclust.models.loading"}
    for module in TopologicalSorter(imports).static_order():
        if imports[module] & loaders:
            loaders.add(module)
    assert "streamclust.pipeline" in loaders
    assert {module for module in loaders if get_package(module) in MODEL_CONSUMERS} == set()
    assert "streamclust.pipeline.segmenter" not in loaders


def test_package_does_not_import_checkout_only_code():
    pattern = re.compile(r"^\s*(?:from|import) (?:training|benchmarks|tests)\b", re.MULTILINE)
    assert [path for path in ROOT.glob("streamclust/**/*.py") if pattern.search(path.read_text())] == []


def test_top_level_has_only_documented_modules():
    assert {path.stem for path in ROOT.glob("streamclust/*.py")} == DOCUMENTED_MODULES


def test_directory_size_limit():
    counts = Counter(path.parent for path in ROOT.glob("streamclust/**/*.py"))
    assert [directory for directory, count in counts.items() if count > MAX_MODULES_PER_DIRECTORY] == []

"""The docs' `sh` and `python` blocks run, each page's in order, in a directory with only `meeting.opus`."""

import doctest
import importlib
import re
import shutil
from contextlib import nullcontext

import pytest

from streamclust.demo import CLIP
from tests.support.commands import start_process
from tests.support.docs import find_code_blocks, run_block
from tests.support.needs import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "models/README.md",
]
# test_recipes.py runs the recipes, and checks their results.
PAGES_WITH_EXAMPLES = [page for page in PAGES if find_code_blocks(page.read_text()) and page.name != "recipes.md"]
DOCTEST_MODULES = [path for path in sorted(ROOT.glob("streamclust/**/*.py")) if ">>> " in path.read_text()]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_page_examples_run(page, tmp_path):
    clip = tmp_path / "meeting.opus"
    if page.name != "getting-started.md":  # which says how to get it
        shutil.copy(CLIP, clip)
    for language, code in find_code_blocks(page.read_text()):
        needs_publisher = re.search(r"subscribe|zmq\.SUB", code) and not re.search(r"replay_endpoint|--publish", code)
        with start_process("replay", CLIP, "--publish") if needs_publisher else nullcontext():
            run_block(language, code, tmp_path)
    assert clip.read_bytes() == CLIP.read_bytes()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("source", DOCTEST_MODULES, ids=lambda path: path.stem)
def test_module_doctests_pass(source):
    result = doctest.testmod(importlib.import_module(".".join(source.relative_to(ROOT).with_suffix("").parts)))
    assert result.attempted and not result.failed

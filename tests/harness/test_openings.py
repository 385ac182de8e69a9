"""A server may import a package on behalf of the test file that opens with it."""

from collections import Counter

import pytest

from execcritic_harness.openings import packages_ahead
from support import diff, write_tree

HEAVY = "import os\nWHERE = os.readlink('/proc/self/ns/pid')\nN = 1\ndef late():\n    return 1\n"
FILES = {
    "manage.py": """import sys, top
from django.conf import settings
from django.core.management import execute_from_command_line
settings.configure()
execute_from_command_line(sys.argv)
""",
    "requirements.txt": "django==5.2\n",
    "tests/__init__.py": "",
    "tests/busy/__init__.py": "import os\nos.environ['A'] = 'b'\n",
    "top/__init__.py": "",
    "top/plain.py": "",
    "top/heavy/__init__.py": HEAVY,
    "top/heavy/part.py": "",
    "top/old/__init__.py": f"import warnings\nwarnings.warn('Old.')\n{HEAVY}",
}


@pytest.mark.parametrize(
    ("text", "ahead"),
    [
        ("import top.heavy\n", "top.heavy"),
        ('# A.\r\n"""B."""\r\n\r\nimport os\r\nfrom top import heavy as h  # C.\r\n', "top.heavy"),
        ("from top.heavy import (\n    N,\n    part,\n)\nimport top.plain\n", "top.heavy top.heavy.part"),
        ("import top.plain\nfrom top.heavy import *\n", "top.plain top.heavy"),
        ("import top.plain\n", ""),
        ("import os\nos.environ['A'] = 'b'\nimport top.heavy\n", ""),
        ("import os; os.chdir('/')\nimport top.heavy\n", ""),
        ("import json\nimport top.heavy\n", ""),
        ("from . import helper\nimport top.heavy\n", ""),
        ("import top.absent\nimport top.heavy\n", ""),
        ("# \r import json\nimport top.heavy\n", ""),
        ("# coding: utf-7\nimport top.heavy\n", ""),
        (f"import top.{'a' * 300}\n", ""),
    ],
    ids=range(13),
)
def test_only_what_is_sure_to_come_first_is_taken(tmp_path, text, ahead):
    assert packages_ahead(text.encode(), write_tree(tmp_path, FILES), {"os", "top"}) == tuple(ahead.split())


@pytest.fixture(scope="module")
def project(bench, tmp_path_factory):
    return bench.build(write_tree(tmp_path_factory.mktemp("openings"), FILES))


@pytest.mark.parametrize(
    ("folder", "package", "old", "ahead"),
    [
        ("tests", "heavy", "return 1", True),
        ("tests", "heavy", "N = 1", False),
        ("tests", "old", "return 1", False),
        ("tests/busy", "heavy", "return 1", False),
    ],
)
def test_a_patch_reaches_a_package_that_was_imported_ahead(bench, project, folder, package, old, ahead):
    path, before = f"top/{package}/__init__.py", Counter(bench.executor.warm.counts)
    text = f"""import os
from top import {package} as it
from django.test import SimpleTestCase

class T(SimpleTestCase):
    def test_it(self):
        assert it.N + it.late() == 3
        assert (it.WHERE != os.readlink("/proc/self/ns/pid")) == {ahead}
"""
    source = diff(path, FILES[path].replace(old, old.replace("1", "2")), FILES[path])
    applied = [bench.patch(project, edit) for edit in (source, diff(f"{folder}/test_new.py", text))]
    label = f"{folder.replace('/', '.')}.test_new.T.test_it"
    run = bench.wait(bench.executor.execute(project, *applied, f"python manage.py test {label}", 60))
    assert run.report.status(label) == "passed", run.output
    assert "cold" not in bench.executor.warm.counts - before

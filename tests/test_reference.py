import re
from pathlib import Path

import upcvx as up

MODULES = {"io", "models", "plot", "testing", "torch"}


def test_the_reference_has_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    listed = set(re.findall(r"^\.\. auto\w+:: (\w+)", page, re.MULTILINE))
    assert {*up.__all__, *up.io.__all__} - MODULES <= listed

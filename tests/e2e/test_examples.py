"""Every manifest in examples/ passes a real API server's schema and rules."""

import re

import pytest
from kube import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.yaml")), ids=lambda path: str(path.relative_to(EXAMPLES)))
def test_an_example_is_accepted(bare_namespace, path):
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "-oname"]
    accepted = bare_namespace.kubectl("create", *flags, "-f", path).splitlines()
    assert len(accepted) == len(re.findall("^kind: ", path.read_text(), re.MULTILINE)) > 0

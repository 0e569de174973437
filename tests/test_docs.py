import re
import subprocess
import sys

from support.workspace import ROOT, SAMPLE


def test_the_config_reference_is_current():
    script = [sys.executable, ROOT / "scripts" / "config_reference.py"]
    fresh = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert fresh == (ROOT / "docs" / "config.md").read_text(), "run `make docs`"
    assert "| None |" not in fresh, "a setting has no docstring"


def test_links_lead_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_sample_is_small():
    assert sum(path.stat().st_size for path in SAMPLE.rglob("*.*")) < 3_000_000

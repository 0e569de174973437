"""Rules about the source itself. `make lint` holds the layers."""

import ast
import re

from support.workspace import ROOT
from voxloom.families.registry import BUILT_IN

PACKAGE = ROOT / "pipeline" / "voxloom"
FAMILY_NAMES = re.compile(r"conformer|emformer|transducer|vits|vall-?e\b|whisper|encodec", re.I)
RUNTIME_NAMES = re.compile(r"faster.?whisper|whisper.?c(pp|li)|WhisperModel", re.I)


def test_nothing_outside_families_names_one():
    files = [p for p in PACKAGE.rglob("*") if p.suffix in (".py", ".html")]
    files += ROOT.glob("workflow/rules/*.smk")
    packages = {path.name for path in PACKAGE.glob("families/[!_]*") if path.is_dir()}
    # Published models are reached through the one package that knows transformers.
    inside = re.compile(
        rf"families(\.| import )({'|'.join(packages - {'huggingface', 'long_audio'})})\b"
    )
    compared = re.compile(rf"(model|label) (==|!=|in) .*\"({'|'.join(BUILT_IN)})\"")
    named = [
        f"{path.relative_to(ROOT)}:{number}: {line.strip()}"
        for path in files
        if not {PACKAGE / "families", PACKAGE / "migrate"} & set(path.parents)
        for number, line in enumerate(path.read_text("utf-8").splitlines(), start=1)
        if FAMILY_NAMES.search(RUNTIME_NAMES.sub("", line))
        or inside.search(line)
        or compared.search(line)
    ]
    assert len(files) > 200 and {"asr", "codec"} <= packages and named == []


def test_every_public_class_has_a_docstring():
    classes = [
        (path, node)
        for path in PACKAGE.rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    bare = [f"{path.name}: {node.name}" for path, node in classes if not ast.get_docstring(node)]
    assert len(classes) > 150 and bare == []

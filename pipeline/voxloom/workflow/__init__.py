"""Decides which jobs Snakemake runs. It imports nothing heavy, so a dry run is quick."""

from pathlib import Path

# The wheel carries a copy of the rules. An editable install takes them from the checkout.
_PACKAGED = Path(__file__).parent / "rules" / "main.smk"
_IN_CHECKOUT = Path(__file__).parents[3] / "workflow" / "rules" / "main.smk"
RULES = str(_PACKAGED if _PACKAGED.exists() else _IN_CHECKOUT)  # a project's Snakefile includes it

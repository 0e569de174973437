"""Run every benchmark, or those named, and put each one's table in docs/benchmarks.md."""

import re
import subprocess
import sys
from pathlib import Path

from voxloom.files import write_text

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "benchmarks.md"


def main() -> None:
    for name in sys.argv[1:] or re.findall(r"<!-- (\w+)\.py -->", PAGE.read_text()):
        table = subprocess.check_output([sys.executable, FOLDER / f"{name}.py"], text=True)
        print(f"{name}\n{table}", flush=True)
        before, opening, rest = PAGE.read_text().partition(f"<!-- {name}.py -->\n")
        write_text(PAGE, before + opening + table + rest[rest.index("<!-- end -->") :])


if __name__ == "__main__":
    main()

"""Runs every benchmark that needs no GPU, each in a process of its own. Leave the machine otherwise idle.

python benchmarks/run.py [NAME ...]
"""

import subprocess
import sys
from pathlib import Path

NAMES = ["features", "files", "peers", "marks", "evidence", "hiercdf", "network", "samplers", "occasions", "tracing"]
NAMES += ["live", "shapes"]

if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)

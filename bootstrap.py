"""Installs conceptray into .venv if need be, then runs the demo or the tests. It needs only Python 3.11 or later.

usage: python3 bootstrap.py demo|test [ARGS]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / "bin" / "python"
TASKS = {"demo": (".", [str(ROOT / "jobs" / "benchmark.py")]), "test": (".[dev]", ["-m", "pytest"])}


def install(package: str) -> None:
    wanted = package.encode() + (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    done = ENVIRONMENT / f"installed-{hashlib.sha256(wanted).hexdigest()[:12]}"
    if not done.exists():
        print("Installing into .venv; the first time takes a few minutes.", flush=True)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
        command = [str(PYTHON), "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable"]
        if subprocess.run([*command, package], cwd=ROOT).returncode:
            sys.exit("The installation failed; pip's message is above.")
        done.touch()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS or sys.version_info < (3, 11):
        sys.exit(__doc__)
    package, arguments = TASKS[sys.argv[1]]
    install(package)
    os.execv(PYTHON, [str(PYTHON), *arguments, *sys.argv[2:]])

"""Installs conceptray into .venv if need be, then runs the demo or the tests.

usage: python3 bootstrap.py demo|test [ARGS]
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / "bin" / "python"
VERSION = (ROOT / ".python-version").read_text().strip()  # The newest for which Ray has a build.
TASKS = {"demo": (".", [str(ROOT / "jobs" / "benchmark.py")]), "test": (".[dev]", ["-m", "pytest"])}


def interpreter() -> str:
    if sys.version.startswith(f"{VERSION}."):
        return sys.executable
    return shutil.which(f"python{VERSION}") or sys.exit(f"conceptray needs python{VERSION}, which is not on the PATH.")


def install(package: str) -> None:
    wanted = package.encode() + (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    done = ENVIRONMENT / f"installed-{hashlib.sha256(wanted).hexdigest()[:12]}"
    if done.exists():
        return
    print("Installing into .venv; the first time takes a few minutes.", flush=True)
    if not (ENVIRONMENT / "lib" / f"python{VERSION}" / "site-packages" / "pip").is_dir():
        # An environment of another Python would keep its own interpreter.
        subprocess.run([interpreter(), "-m", "venv", "--clear", ENVIRONMENT], cwd=ROOT, check=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt"]
    if not sys.dont_write_bytecode:  # Python will compile the few modules that it imports.
        pip.append("--no-compile")
    if subprocess.run([*pip, "--editable", package], cwd=ROOT).returncode:
        sys.exit("The installation failed; pip's message is above.")
    done.touch()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    package, arguments = TASKS[sys.argv[1]]
    install(package)
    os.execv(PYTHON, [str(PYTHON), *arguments, *sys.argv[2:]])

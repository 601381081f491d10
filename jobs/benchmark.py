"""The main job: `ray job submit -- python jobs/benchmark.py ARGS`, the same as `conceptray benchmark ARGS`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from conceptray.cli import main

    main(["benchmark", *sys.argv[1:]])

"""A generated dataset, so that the job can be tried without a download."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.io import files, terminal

IMAGES = 400
CONCEPTS = {"asymmetry": "Asymmetry", "ragged_border": "Ragged border", "blue": "Blue area", "black": "Black area"}


def demo_table(store_root: str) -> str:
    """It is drawn into the store, the one place that every worker can read."""
    table = files.join(store_root, "demo-1", "demo.csv")
    if not files.is_file(table):
        with terminal.stage("Drawing the synthetic demo set"):
            write_demo(table, IMAGES)
    return table


def demo_frame(store_root: str) -> pd.DataFrame:
    table = demo_table(store_root)
    cases, folder = pd.read_csv(io.BytesIO(files.read(table))), files.join(table, "..")
    return cases.assign(image=f"{folder}/" + cases["image"], mask=f"{folder}/" + cases["mask"])


def write_demo(table: str, count: int) -> None:
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda number: _write_case(files.join(table, ".."), number), range(count)))
    files.write(table, pd.DataFrame(rows).to_csv(index=False))


def _write_case(folder: str, number: int) -> dict[str, object]:
    rng = np.random.default_rng([1, number])
    present = rng.random(len(CONCEPTS)) < 0.35
    strengths = np.where(present, rng.uniform(0.6, 1, len(CONCEPTS)), rng.uniform(0, 0.1, len(CONCEPTS)))
    traits = Traits(**dict(zip(CONCEPTS, strengths.tolist(), strict=True)), size=rng.random())
    paths = {"image": f"images/demo_{number:04}.jpg", "mask": f"masks/demo_{number:04}_mask.png"}
    for path, kind, picture in zip(paths.values(), ("JPEG", "PNG"), draw_lesion(traits, number), strict=True):
        picture.save(buffer := io.BytesIO(), kind, quality=90)
        files.write(files.join(folder, path), buffer.getvalue())
    # The noise keeps even a perfect reader of the concepts from a perfect score.
    label = "melanoma" if present.sum() + rng.normal(0, 0.4) > 1.6 else "nevus"
    concepts = {f"concept_{name}": int(value) for name, value in zip(CONCEPTS.values(), present, strict=True)}
    return {**paths, "label": label, "synthetic": "yes", **concepts}

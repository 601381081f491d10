from hypothesis import given
from hypothesis import strategies as st
from support import noise_image

from conceptray.data.masks import assign_masks
from conceptray.data.readers.load import load_dataset
from conceptray.data.readers.namesakes import Namesakes

PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(lambda parts: "/".join(parts) + ".jpg")


@given(st.lists(PATHS, min_size=1, max_size=12, unique=True), st.lists(PATHS, max_size=5))
def test_the_longest_shared_tail_wins(paths, typed):
    def shared(a, b):
        return [*(x == y for x, y in zip(a.split("/")[::-1], b.split("/")[::-1], strict=False)), False].index(False)

    namesakes = Namesakes(paths)
    for text in typed:
        longest, (best, folders) = max(shared(text, path) for path in paths), namesakes.closest(text.upper())
        assert bool(best) == bool(longest)
        assert all(shared(text, path) == longest == folders + 1 for path in best)
    assert all(namesakes.closest(path)[0] == [path] for path in paths if "/" in path)


def test_masks_of_namesakes_are_found_in_mirrored_folders(tmp_path):
    for name in ("data/mel/1.png", "data/nevus/1.png", "outlines/mel/1_mask.png", "outlines/nevus/1.png"):
        noise_image(tmp_path / name)
    assign_masks(dataset := load_dataset(str(tmp_path / "data"), ""), str(tmp_path / "outlines"))
    assert list(dataset.rows.blackout) == [f"{tmp_path}/outlines/mel/1_mask.png", f"{tmp_path}/outlines/nevus/1.png"]

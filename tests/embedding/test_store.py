import threading

import numpy as np
import pandas as pd
import pytest
from support import noise_image
from threadpoolctl import threadpool_info, threadpool_limits

from conceptray.data.images.signature import signature
from conceptray.data.readers.load import load_dataset
from conceptray.embedding.backbones import Backbone
from conceptray.embedding.features import FeatureTable, stored_windows
from conceptray.embedding.plan import FACTS, Recipe, add_keys, count, forget_misread, missing_chunks, with_failures
from conceptray.embedding.store import DamagedTable, Store
from conceptray.embedding.worker import Worker, fill_store_here
from conceptray.io import files
from conceptray.io.errors import UserError
from conceptray.io.fingerprints import fingerprints
from conceptray.io.run_folder import RunFolder
from conceptray.methods.scaling import Scaler


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue("s3").uri


def rows(*numbers):
    return [{"id": str(n), "key": f"k{n}", "vector": np.full(500, n, np.float32)} for n in numbers]


def test_rows_come_back_in_the_order_asked_and_repeats_double_nothing(root):
    table = Store.open(root).table("t")
    for part in (rows(1, 2), rows(3), rows(1, 2)):
        table.append(part)
    assert sorted(table.index().id) == ["1", "2", "3"]
    assert list(table.load(["k3", "k1", "k3"])["vector"][:, 0]) == [3, 1, 3]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:900], lambda data: data[:900] + b"!" + data[901:]], ids=["cut", "flipped"]
)
def test_a_damaged_file_is_never_read(root, damage):
    table = Store.open(root).table("t")
    table.append(rows(1))
    uri = files.join(table.folder, *files.listing(table.folder))
    files.write(uri, damage(files.read(uri)))
    with pytest.raises(DamagedTable):
        table.load(["k1"])
    assert table.index().empty


def test_features_are_the_same_whole_and_by_windows(tmp_path, monkeypatch):
    table, rng = Store.open(str(tmp_path)).table("t"), np.random.default_rng(0)
    vectors = rng.normal(size=(50, 6)).astype(np.float16)
    for part in rng.permutation(50).reshape(5, 10):
        table.append(
            [
                {
                    "id": str(n),
                    "key": str(n),
                    "embedding": vectors[n, :2],
                    "penultimate": vectors[n],
                    "middle": vectors[n, 2:],
                }
                for n in part
            ]
        )
    order = rng.integers(0, 50, 70)
    for window in (8, 100):
        features = FeatureTable("", np.empty((70, 0)), stored_windows([table.select(order.astype(str))], window))
        assert max(map(len, features)) <= window
        np.testing.assert_array_equal(features.take(np.array([60, 3])).layers, vectors[order[[60, 3]]])
        projected = features.map(lambda part: Scaler(np.zeros(6), np.ones(6)).project(part.layers, np.eye(6)))
        np.testing.assert_array_equal(projected, vectors[order])


def test_renamed_images_are_copied_and_not_embedded(tmp_path, monkeypatch):
    monkeypatch.setattr("conceptray.embedding.plan.WINDOW", 2)
    recipe = Recipe(Store.open(str(tmp_path)), ((Backbone("b", "b"), "centre"),))
    (table := recipe.store.table(recipe.embeddings(*recipe.sights[0]))).append(rows(*range(5)))
    names = {"id": [f"new{n}" for n in range(5)], "key": [f"k{n}" for n in range(5)]}
    assert not missing_chunks(pd.DataFrame(names).assign(image="", blackout="", mask="", failure=""), recipe)
    stored = pd.read_parquet(table.folder).set_index("id").vector
    assert len(stored) == 10 and [stored[name][0] for name in names["id"]] == [0, 1, 2, 3, 4]


def test_a_cut_marker_is_mended_and_a_cut_record_is_named(root):
    files.write(marker := Store.open(root).marker, '{"for')
    assert Store.open(root) and files.read_json(marker) == {"format": 1}
    files.write(f"{root}/run.json", '{"for')
    with pytest.raises(UserError, match=r"run\.json is damaged"):
        RunFolder(root).record()


def test_a_newer_store_is_refused(root):
    files.write_json(Store.open(root).marker, {"format": 2})
    with pytest.raises(UserError, match="Upgrade conceptray"):
        Store.open(root)


def test_fingerprints_follow_content_and_agree_between_disk_and_s3(s3, tmp_path):
    uris = [str(tmp_path / "a"), f"{s3.uri}/a b/é"]
    seen = set()
    for content in (b"one", b"two"):
        for uri in uris:
            files.write(uri, content)
        found = fingerprints([*uris, f"{s3.uri}/gone", str(tmp_path / "gone")])
        assert list(found) == uris and len({*found.values()}) == 1
        seen |= {*found.values()}
    assert len(seen) == 2


def test_listings_are_paged(s3, s3_server):
    names = [f"{number:04}" for number in range(1010)]
    for name in names:
        s3_server.client.put_object(Bucket=s3.uri[5:], Key=f"many/{name}", Body=b"x")
    assert files.listing(f"{s3.uri}/many") == names
    assert len(fingerprints(f"{s3.uri}/many/{name}" for name in names)) == 1010


def test_an_outage_is_waited_out_and_never_blamed_on_an_image(s3, tmp_path, monkeypatch):
    noise_image(tmp_path / "a.png")
    files.write(f"{s3.uri}/images/a.png", (tmp_path / "a.png").read_bytes())
    recipe = Recipe(Store.open(str(tmp_path / "store")), facts=True)
    images = add_keys(load_dataset(f"{s3.uri}/images", "", labelled=False).rows)
    (chunk,) = missing_chunks(images, recipe)
    s3.down = True
    with monkeypatch.context() as impatient, pytest.raises(files.StorageError) as raised:
        impatient.setattr(files, "S3_PATIENCE", 0)
        Worker(recipe, 1)(chunk)
    assert "conceptray-test" not in str(raised.value) and not with_failures(images, recipe.store).failure.any()
    threading.Timer(2, setattr, (s3, "down", False)).start()
    Worker(recipe, 1)(chunk)
    assert list(recipe.store.table(FACTS).index().id) == ["a.png"]


def test_only_changed_images_are_missing_and_a_changed_mask_changes_the_key(tmp_path):
    for number in range(3):
        noise_image(tmp_path / "images" / f"{number}.png", number)
    recipe = Recipe(Store.open(str(tmp_path / "store")), facts=True)
    images = load_dataset(str(tmp_path / "images"), "", labelled=False).rows
    Worker(recipe, 1)(*missing_chunks(add_keys(images), recipe))
    noise_image(tmp_path / "images" / "1.png", 9)
    assert count(chunks := missing_chunks(add_keys(images), recipe)) == 1 and chunks[0][0].id == "1.png"
    keys = {add_keys(images).key[0]}
    for seed in (1, 2):
        noise_image(mask := tmp_path / "mask.png", seed)
        keys.add(add_keys(images.assign(blackout=str(mask))).key[0])
    assert len(keys) == 3


def test_text_stays_text_in_a_spreadsheet_and_comes_back_whole(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", "'quoted", "NA", "007"]
    (run := RunFolder(str(tmp_path))).write_table("t.csv", pd.DataFrame({"id": texts, "value_": -1.5}))
    assert list(pd.read_csv(tmp_path / "t.csv").id[:4]) == ["'=1+1", "'+x", "'-x", "'@x"]
    assert list(run.read_table("t.csv").id) == texts and (run.read_table("t.csv").value_ == -1.5).all()


def test_vectors_of_a_12_bit_image_that_was_read_as_black_are_forgotten(tmp_path):
    recipe = Recipe(Store.open(str(tmp_path)), ((Backbone("b", "b"), "centre"),))
    table = recipe.store.table(recipe.embeddings(*recipe.sights[0]))
    numbers = ["int8 on cpu", "int8 on cpu", "int8 on cpu, scaled from 12 bits"]
    table.append([row | {"numbers": text} for row, text in zip(rows(0, 1, 2), numbers, strict=True)])
    recipe.store.table(FACTS).append([row | {"bits": 12 * (row["key"] != "k0")} for row in rows(0, 1, 2)])
    images = pd.DataFrame({"key": ["k0", "k1", "k2"], "image_key": ["k0", "k1", "k2"]})
    assert forget_misread(images, recipe) and not forget_misread(images, recipe)
    assert list(table.index().key) == ["k0", "k2"] and table.load(["k2"], ["vector"])["vector"][0, 0] == 2


def test_images_are_read_on_one_blas_thread_and_the_users_setting_comes_back(tmp_path, monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def watched(image):
        seen.append(blas_threads())
        return signature(image)

    seen = []
    monkeypatch.setattr("conceptray.embedding.worker.signature", watched)
    noise_image(tmp_path / "images" / "a.png")
    images = add_keys(load_dataset(str(tmp_path / "images"), "", labelled=False).rows)
    with threadpool_limits(2, "blas"):
        fill_store_here(images, Recipe(Store.open(str(tmp_path / "store")), facts=True))
        assert (seen, blas_threads()) == ([{1}], {2})

import numpy as np
import pytest

from geojax.clouds.data import Cloud, Layout, read_clouds, read_splits, split
from geojax.clouds.data.files import read_tables

DATA = np.random.default_rng(0).normal(size=(5, 9, 7))


@pytest.fixture
def save(tmp_path):
    def save(*listed, **named):
        if len(listed) == 1:
            np.save(tmp_path / "c.npy", listed[0])
            return tmp_path / "c.npy"
        np.savez(tmp_path / "c.npz", *listed, **named)
        return tmp_path / "c.npz"

    return save


def assert_holds(clouds, arrays):
    assert len(clouds) == len(arrays)
    for cloud, array in zip(clouds, arrays, strict=True):
        np.testing.assert_array_equal(cloud.positions, array[:, :3])
        np.testing.assert_array_equal(cloud.targets.columns(), array[:, 3:6])


@pytest.mark.parametrize("data", [DATA, DATA[0]], ids=["stacked", "single"])
def test_every_way_of_saving_gives_the_same_clouds(save, data):
    expected = data.reshape(-1, 9, 7)
    columns = dict(zip("xyzuvwm", np.moveaxis(data, -1, 0), strict=True))
    assert_holds(read_clouds(save(data)), expected)
    assert_holds(read_clouds(save(any_name=data)), expected)
    assert_holds(read_clouds(save(**columns), Layout("x,y,z", targets=["u,v,w"])), expected)
    named = save(positions=data[..., :3], targets=data[..., 3:6], box=3.0, note="text")
    assert_holds(read_clouds(named), expected)
    assert_holds(
        read_clouds(save(a=data), Layout("a:0,a:1,a:2", targets=["a:3,a:4,a:5"])), expected
    )


def test_unequal_clouds_as_a_list_or_with_a_mask(save):
    clouds = [DATA[k, : 3 + k] for k in range(5)]
    assert_holds(read_clouds(save(*clouds)), clouds)
    mask = np.arange(9) < 3 + np.arange(5)[:, None]
    padded = np.where(mask[..., None], DATA, np.nan)
    path = save(positions=padded[..., :3], targets=padded[..., 3:6], mask=mask)
    assert_holds(read_clouds(path), clouds)


def test_a_file_of_positions_alone_can_be_read_for_prediction(save):
    layout = Layout("pos", targets=["vel"]).without_targets()
    np.testing.assert_array_equal(
        read_clouds(save(pos=DATA[..., :3]), layout)[4].positions, DATA[4, :, :3]
    )


def test_target_columns_come_back_in_the_order_they_were_listed(save):
    layout = Layout("0,1", vectors=["5,6"], targets=["4", "3,2"])
    cloud, table = read_clouds(save(DATA), layout)[0], read_tables(save(DATA), layout).read(0)
    names, places = layout.target_columns(table)
    assert names == ["4", "3", "2"]
    np.testing.assert_array_equal(cloud.targets.columns()[:, places], DATA[0][:, [4, 3, 2]])
    np.testing.assert_array_equal(cloud.features.vectors[:, 0], DATA[0, :, 5:])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("column", "name"), [(1, "position"), (4, "target vector"), (6, "scalar")])
def test_values_that_are_not_finite_name_the_cloud_and_the_row(save, value, column, name):
    data = DATA.copy()
    data[3, 7, column] = value
    mask = np.arange(9) != np.zeros((5, 1))  # rows keep their numbers in the file
    layout = Layout("a:0,a:1,a:2", scalars=["a:6"], targets=["a:3,a:4,a:5"])
    with pytest.raises(ValueError, match=rf"c\.npz, cloud 3: the {name} in row 7 is not finite"):
        list(read_clouds(save(a=data, mask=mask), layout))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (Layout(targets=["7"]), "no column '7'; the columns are 0, 1, 2, 3, 4, 5, 6"),
        (Layout("0,1,2,3"), "positions need 2 or 3 columns"),
        (Layout(targets=["3,4"]), "1 column or a vector of 3"),
        (Layout(vectors=["6"]), "a vector needs 3 columns"),
        (Layout(scalars=["4"]), "column '4' is used twice"),
        (Layout(box=-1.0), "positive sides"),
        (Layout(box=[1.0, 2.0]), "1 or 3 positive sides"),
    ],
)
def test_a_wrong_layout_is_explained(save, layout, message):
    with pytest.raises(ValueError, match=message):
        read_clouds(save(DATA), layout)[0]


def test_damaged_files_and_wrong_shapes_are_explained(save):
    for shape in [(4,), (0, 9, 7), (2, 2, 9, 7)]:
        with pytest.raises(ValueError, match=r"must hold \(clouds, points, columns\)"):
            read_clouds(save(np.zeros(shape)))
    with pytest.raises(ValueError, match="Python objects"):
        read_clouds(save(np.array([DATA[0], DATA[1, :3]], object)))
    for path in (save(DATA), save(positions=DATA, targets=DATA)):
        path.write_bytes(path.read_bytes()[:-200])
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            read_clouds(path)


def test_splits_are_consecutive_and_checked(save):
    train, validation, test = read_splits(save(DATA))
    for part, expected in ((train, DATA[:3]), (validation, DATA[3:4]), (test, DATA[4:])):
        assert_holds(part, expected)
    with pytest.raises(ValueError, match="needs 6 clouds, but there are 5"):
        read_splits(save(DATA), sizes=(4, 1, 1))
    with pytest.raises(ValueError, match="three positive counts"):
        read_splits(save(DATA), sizes=(4, 0, 1))


def test_one_cloud_is_split_by_points():
    scored = np.array([part[0].scored for part in split([Cloud.of(DATA.reshape(-1, 3)[:80])])])
    assert scored.sum(1).tolist() == [60, 10, 10]
    assert (scored.sum(0) == 1).all()


@pytest.mark.reference
def test_the_halo_sample_reads_with_the_default_columns(reference_dir):
    splits = read_splits(reference_dir / "data/halos_small.npy", sizes=(10, 2, 4))
    velocities = np.stack([cloud.targets.vectors for cloud in splits.test])
    assert np.mean((velocities / 344) ** 2) == pytest.approx(0.754, abs=5e-4)

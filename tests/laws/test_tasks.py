import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from geojax.laws import TASKS, Kinds, Task
from geojax.laws.sampling import augment


def turn(u, p):
    return Rotation.from_rotvec(u).apply(p)


def pull(d):
    return -d / (np.linalg.norm(d, axis=1, keepdims=True).clip(0.15) ** 3 + 0.05)


LAWS = {
    "rotation": turn,
    "local_force": turn,
    "cross": np.cross,
    "central_force": lambda r, _: pull(r),
    "two_body": lambda a, b: pull(a - b),
    "compose_rotation": lambda u, v, p: turn(v, turn(u, p)),
    "torque_rotated_force": lambda r, u, f: np.cross(r, turn(u, f)),
    "nested_cross": lambda a, b, c: b * (a * c).sum(1)[:, None] - c * (a * b).sum(1)[:, None],
    "chain_1": turn,
    "chain_2": lambda u, v, p: turn(v, turn(u, p)),
    "chain_3": lambda u, v, w, p: turn(w, turn(v, turn(u, p))),
    "chain_4": lambda u, v, w, x, p: turn(x, turn(w, turn(v, turn(u, p)))),
}


@pytest.mark.parametrize("name", LAWS)
def test_every_split_obeys_its_law(name):
    task = TASKS[name]
    for split in task.splits:
        train, test = task.data(split, seed=0)
        assert (len(train[0]), len(test[0])) == (task.split(split).n_train, 1000)
        for x, y in train, test:
            np.testing.assert_allclose(y, LAWS[name](*task.kinds.split(x.astype(float))), atol=3e-5)


@pytest.mark.parametrize(
    ("name", "split", "measure", "train_range", "test_range"),
    [
        ("rotation", "ood_angle", lambda x: x[:, :3], (0, np.pi / 2), (np.pi / 2, np.pi)),
        ("central_force", "ood_radius", lambda x: x[:, :3], (0.25, 1), (1.25, 3)),
        ("two_body", "ood_sep", lambda x: x[:, :3] - x[:, 3:], (0.5, 1.5), (2, 4)),
    ],
)
def test_unseen_lengths(name, split, measure, train_range, test_range):
    for (x, _), bounds in zip(TASKS[name].data(split, 1), (train_range, test_range), strict=True):
        lengths = np.linalg.norm(measure(x), axis=1)
        np.testing.assert_allclose([lengths.min(), lengths.max()], bounds, atol=0.02)


@pytest.mark.parametrize(("name", "heights"), [("compose_rotation", [2, 5]), ("cross", [2, 5])])
def test_unseen_axes_lie_in_the_other_hemisphere(name, heights):
    (train, _), (test, _) = TASKS[name].data("ood_axis", 0)
    assert train[:, heights].min() >= 0 >= test[:, heights].max()


def test_a_seed_fixes_the_data_and_the_test_set_is_another():
    (x, _), (x_test, _) = TASKS["cross"].data("n1000_iid", 3)
    np.testing.assert_array_equal(x, TASKS["cross"].training_rows("n1000_iid", 3)[0])
    assert not np.isin(x[:, 0], x_test[:, 0]).any()


def test_augmented_rows_obey_the_law():
    task = TASKS["torque_rotated_force"]
    x, y = augment(task.kinds, *task.training_rows("n100_iid", 0), 7, np.random.default_rng(5))
    assert len(np.unique(x[:, 0])) == 800
    np.testing.assert_allclose(y, LAWS[task.name](*task.kinds.split(x.astype(float))), atol=3e-5)


def test_a_law_of_the_wrong_shape_is_refused():
    task = Task("bad", Kinds(["vector"], "scalar"), lambda v: v)
    with pytest.raises(ValueError, match="needs inputs and targets of shapes"):
        task.data("n100_iid", 0)

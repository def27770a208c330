import numpy as np
import pytest
from frontend.agreement import check_call, check_program
from scipy.spatial import KDTree, cKDTree

import ad_compiler as ad

RANDOM = np.random.default_rng(0)
POINTS = [RANDOM.uniform(0, 1, 40) for _ in range(2)]
SITES = RANDOM.uniform(0, 1, (30, 2))
BUILT = KDTree(SITES, 3, balanced_tree=False)


def nearest_others(x):
    points = x.reshape(-1, 2)
    distances, positions = cKDTree(points, boxsize=1.0).query(points, k=3)
    return np.sum(distances**2 * positions)


def some_are_missing(x):
    distances, positions = BUILT.query(x.reshape(-1, 2), [1, 3], p=1, distance_upper_bound=0.25)
    return np.sum(distances[positions < BUILT.n])


def one_point(x):
    distance, position = BUILT.query(x[:2])
    in_trees_order = BUILT.query_ball_point(x[2:4], 0.4)
    return distance * position + x[4] * np.sum(np.cumsum(np.array(in_trees_order)))


def lists_of_neighbours(x):
    points, total = x.reshape(-1, 2), 0.0
    for i, near in enumerate(KDTree(points).query_ball_point(points, 0.3)):
        for j in near:
            total += np.sum((points[i] - points[j]) ** 2)
    return total


def pairs_in_their_order(x):
    points, total = x.reshape(-1, 2), 0.0
    tree = cKDTree(points)
    for i, j in tree.query_pairs(0.3):
        total = 0.9 * total + points[i] @ points[j]
    return total + np.sum(points[tree.query_pairs(0.2, output_type="ndarray")[:, 0]])


def split_by_counts(x):
    counts = np.bincount((4 * x).astype(int))
    return sum(np.sum(part) ** 2 for part in np.split(x, np.cumsum(counts)[:-1]))


PROGRAMS = [nearest_others, some_are_missing, one_point, lists_of_neighbours]
PROGRAMS += [pairs_in_their_order, split_by_counts]


@pytest.mark.parametrize("program", PROGRAMS)
def test_searches_agree_with_scipy(program):
    check_program(program, POINTS)


@pytest.mark.thorough
@pytest.mark.parametrize("program", PROGRAMS)
def test_searches_agree_in_native_code(program):
    check_program(program, POINTS, "numba")


def test_another_tree_from_outside_is_seen():
    def distances(tree, x):
        return tree.query(x)

    compiled = ad.compile(distances, backend="python")
    for sites in (SITES, SITES[::-1] / 2):
        found, expected = (f(cKDTree(sites), SITES[:3] + 0.01) for f in (compiled, distances))
        np.testing.assert_allclose(found, expected)


def test_bad_points_raise_as_in_scipy():
    def size(x):
        return cKDTree(x, boxsize=1.0).n

    compiled = ad.compile(size, backend="python")
    check_call(compiled, size, SITES)
    for bad in (SITES + 1, SITES * np.nan):
        with pytest.raises(ValueError):
            compiled(bad)

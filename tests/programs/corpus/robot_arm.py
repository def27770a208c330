"""Robotics: cost of a joint trajectory that reaches a goal past an obstacle."""

import functools

import numpy as np

POSITIONS = (0, 1)


def skew(v):
    return np.array([[0, -v[2], v[1]], [v[2], 0, -v[0]], [-v[1], v[0], 0]])


class Joint:
    def __init__(self, axis, offset):
        self.axis = np.asarray(axis, dtype=float) / np.linalg.norm(axis)
        self.offset = np.asarray(offset, dtype=float)

    def transform(self, angle):
        K = skew(self.axis)
        R = np.eye(3) + np.sin(angle) * K + (1 - np.cos(angle)) * np.linalg.matrix_power(K, 2)
        return np.block([[R, (R @ self.offset)[:, None]], [np.zeros((1, 3)), np.ones((1, 1))]])


ARM = [Joint([0, 0, 1], [0, 0, 0.4]), Joint([0, 1, 0], [0.5, 0, 0]), Joint([0, 1, 1], [0.4, 0, 0])]


def hand_pose(angles):
    return functools.reduce(np.matmul, [j.transform(q) for j, q in zip(ARM, angles, strict=True)])


def objective(trajectory, obstacle, goal, dt):
    cost = 0.0
    for angles in trajectory:
        pose = hand_pose(angles)
        clearance = np.linalg.norm(pose[:3, 3] - obstacle) - 0.6
        if clearance < 0:
            cost += 50 * clearance**2
    to_goal = goal - pose[:3, -1]
    misalignment = np.cross(pose[:3, 0], to_goal)
    velocity = np.gradient(trajectory, dt, axis=0)
    effort = np.trapezoid((velocity**2).sum(axis=1), dx=dt)
    return cost + 10 * np.inner(to_goal, to_goal) + misalignment @ misalignment + 0.1 * effort


def inputs():
    rng = np.random.default_rng(9)
    trajectory = np.linspace([0, 0, 0], [1.2, -0.5, 0.8], 8) + rng.normal(0, 0.05, (8, 3))
    return trajectory, np.array([0.7, 0.4, 0.5]), np.array([0.1, 0.8, 0.7]), 0.25

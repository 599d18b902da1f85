"""Steer a cart with IPOPT, under a speed limit that is tightened by a learnt residual's std.

The controller knows only that force accelerates. Drag, a bumpy track and a motor that saturates
are learnt from measurements. It needs the `casadi` extra.
"""

import time

import casadi
import numpy as np

import distill

STEP, HORIZON, STEPS, ROWS = 0.2, 10, 25, 800
GOAL, SPEED_LIMIT, STDS = 1.5, 0.8, 3.0
BOUNDS = np.array([[-2.0, 2.0], [-1.2, 1.2], [-2.0, 2.0]])  # Position, speed and force.
LENGTHSCALE, VARIANCE, NOISE = np.array([1.2, 2.5, 3.0]), 1.0, 0.02**2


def true_residual(position, speed, force):
    return -0.4 * speed * abs(speed) + 0.5 * np.sin(2 * position) + 2 * np.tanh(force / 2) - force


def moved(position, speed, force, residual):
    speed = speed + STEP * (force + residual)
    return position + STEP * speed, speed


def controller(residual):
    """From the state to the next force. `residual` gives a mean and a variance at a point."""
    problem = casadi.Opti()
    start = problem.parameter(2)
    states, forces = problem.variable(2, HORIZON), problem.variable(1, HORIZON)
    before = casadi.horzcat(start, states[:, :-1])
    mean, variance = residual(casadi.vertcat(before, forces))  # A column for each step.
    problem.subject_to(states == casadi.vertcat(*moved(before[0, :], before[1, :], forces, mean)))
    # A model's error persists from step to step, so the stds add up, and not the variances.
    margin = STDS * STEP * casadi.cumsum(casadi.sqrt(variance + 1e-12), 1)
    problem.subject_to(states[1, :] + margin <= SPEED_LIMIT)
    problem.subject_to(problem.bounded(BOUNDS[2, 0], forces, BOUNDS[2, 1]))
    problem.minimize(casadi.sumsqr(states[0, :] - GOAL) + 0.02 * casadi.sumsqr(forces))
    problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})

    def force_at(state):
        problem.set_value(start, state)
        return problem.solve().value(forces[0])

    return force_at


def exact_gp(x, y):
    def kernel(squared):
        return VARIANCE * np.exp(-squared / 2)

    rows, point = x / LENGTHSCALE, casadi.MX.sym("x", 3)
    gram = kernel(((rows[:, None] - rows) ** 2).sum(axis=-1)) + NOISE * np.eye(len(x))
    whitener = np.tril(np.linalg.inv(np.linalg.cholesky(gram)))
    squared = sum((point[i] / LENGTHSCALE[i] - rows[:, i]) ** 2 for i in range(3))
    units = casadi.sparsify(casadi.DM(whitener)) @ (VARIANCE * casadi.exp(-squared / 2))
    moments = [casadi.dot(units, whitener @ y), VARIANCE - casadi.sumsqr(units)]
    return casadi.Function("exact", [point], moments)


def drive(force_at):
    state, fastest = (-1.5, 0.0), 0.0
    for _ in range(STEPS):
        force = force_at(state)
        state = moved(*state, force, true_residual(*state, force))
        fastest = max(fastest, state[1])
    return f"ends at {state[0]:.3f}, top speed {fastest:.3f}"


random = np.random.default_rng(0)
x = random.uniform(*BOUNDS.T, (ROWS, 3))
y = true_residual(*x.T) + random.normal(0, NOISE**0.5, ROWS)
kernel = {"type": "rbf", "lengthscale": LENGTHSCALE, "variance": VARIANCE}
model = distill.train({"kernel": kernel, "noise_variance": NOISE, "x": x, "y": y}, BOUNDS)
student, exact = controller(model.as_casadi()), controller(exact_gp(x, y))

print(f"The goal is {GOAL}, and the speed limit {SPEED_LIMIT}.")
print("with no residual:", drive(controller(lambda points: (0, casadi.DM.zeros(1, HORIZON)))))
print("with the student:", drive(student))
for name, force_at in (("student", student), ("exact GP", exact)):
    force_at((-1.0, 0.5))  # The first solve builds the derivatives.
    began = time.perf_counter()
    force = force_at((-1.0, 0.7))
    print(f"{name}: force {force:.3f} in {1000 * (time.perf_counter() - began):.0f} ms")

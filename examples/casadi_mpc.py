"""Balance a cart-pole at 20 Hz with IPOPT, while the friction of its track changes.

The controller knows a cart-pole without friction. A model learns the rest from 800 rows, and then
from every step, in a window of the latest 200. The solver is built once, and each step passes it
the model's new parameters. The model's std tightens a limit on the pole's angle.
It needs the `casadi` extra.
"""

import time
import warnings

import casadi
import numpy as np
from scipy.linalg import solve_discrete_are

import distill

STEP, HORIZON, ROWS, WINDOW = 0.05, 15, 800, 200
STEPS, WEAR_AT, WORN = 350, 50, 2.0  # At that step, the friction grows by that factor.
ANGLE_LIMIT, STDS, NOISE = 0.1, 2.0, 0.02
BOUNDS = {
    "position": (-1.5, 1.5),
    "speed": (-1.2, 1.2),
    "angle": (-0.4, 0.4),
    "rate": (-2.0, 2.0),
    "force": (-8.0, 8.0),
}
STATE_COST, FORCE_COST = np.diag([4.0, 0.1, 4.0, 0.1]), 0.02


def accelerations(point, friction):
    """Return those of the cart and the pole. It takes numbers or CasADi's symbols."""
    position, speed, angle, rate, force = (point[i] for i in range(5))
    cart, pole, length, sin, cos = 1.0, 0.2, 0.5, casadi.sin(angle), casadi.cos(angle)
    drag = friction * (1 + 0.3 * casadi.sin(3 * position)) * (0.5 * speed + casadi.tanh(3 * speed))
    of_cart = (force - drag + pole * sin * (length * rate**2 - 9.81 * cos)) / (cart + pole * sin**2)
    return casadi.vertcat(of_cart, (9.81 * sin - cos * of_cart) / length - 0.2 * friction * rate)


def true_residual(point, friction):
    return (accelerations(point, friction) - accelerations(point, 0)).full().ravel()


def motion():
    """Return the next state, as a function of the state and force, and of the residual."""
    point, residual = casadi.SX.sym("point", 5), casadi.SX.sym("residual", 2)
    speeds = point[[1, 3]] + STEP * (accelerations(point, 0) + residual)
    places = point[[0, 2]] + STEP * speeds
    after = casadi.vertcat(places[0], speeds[0], places[1], speeds[1])
    return casadi.Function("motion", [point, residual], [after])


class Controller:
    """`residual(points, parameters)` gives the means first, with a column for each step."""

    def __init__(self, residual, parameter_count):
        start, goal = casadi.MX.sym("start", 4), casadi.MX.sym("goal")
        parameters = casadi.MX.sym("parameters", parameter_count)
        plan = casadi.MX.sym("plan", 6, HORIZON)  # Each step's force, next state and slack.
        forces, states, slack = plan[0, :], plan[1:5, :], plan[5, :]
        points = casadi.vertcat(casadi.horzcat(start, states[:, :-1]), forces)
        gaps = states - motion()(points, residual(points, parameters)[0])
        angles = casadi.vertcat(states[2, :] - slack, -states[2, :] - slack)

        # The cost of the linearised optimal controller stands for all that follows the horizon.
        linear = motion().jacobian()(np.zeros(5), 0, 0)[0].full()
        ending = solve_discrete_are(linear[:, :4], linear[:, 4:], STATE_COST, [[FORCE_COST]])
        errors = states - casadi.repmat(casadi.vertcat(goal, 0, 0, 0), 1, HORIZON)
        cost = casadi.sumsqr(np.sqrt(STATE_COST) @ errors) + casadi.bilin(ending, errors[:, -1])
        problem = {
            "x": casadi.vec(plan),
            "p": casadi.vertcat(start, goal, parameters),
            "f": cost + FORCE_COST * casadi.sumsqr(forces) + 100 * casadi.sum2(slack),
            "g": casadi.vertcat(casadi.vec(gaps), casadi.vec(angles)),
        }
        ipopt = {"print_level": 0, "sb": "yes", "tol": 1e-3, "mu_init": 1e-3, "max_iter": 12}
        options = {"ipopt": ipopt, "print_time": False, "calc_lam_p": False, "no_nlp_grad": True}
        self.solver = casadi.nlpsol("mpc", "ipopt", problem, options)

        # The solver reads these arrays in place. A plain call would convert each of their numbers.
        low, high = np.array(list(BOUNDS.values()))[[4, 0, 1, 2, 3]].T
        self.arguments = {
            "x0": np.zeros(6 * HORIZON),
            "p": np.zeros(5 + parameter_count),
            "lbx": np.tile([*low, 0], HORIZON),
            "ubx": np.tile([*high, np.inf], HORIZON),
            "lbg": np.repeat([0, -np.inf], [4 * HORIZON, 2 * HORIZON]),
            "ubg": np.zeros(6 * HORIZON),
        }
        self.plan = np.zeros(6 * HORIZON)
        self.buffer, self.solve = self.solver.buffer()
        for name, array in self.arguments.items():
            self.buffer.set_arg(self.solver.index_in(name), memoryview(array))
        self.buffer.set_res(self.solver.index_out("x"), memoryview(self.plan))

    def force(self, state, goal, model):
        # The last plan, one step on, is the first guess.
        guess = self.plan.reshape(HORIZON, 6)[[*range(1, HORIZON), -1]]
        self.arguments["x0"][:] = guess.ravel()
        self.arguments["p"][:5], self.arguments["p"][5:] = [*state, goal], model.parameters()
        # The stds are taken along that guess, as in zero-order GP-MPC, since a solver without their
        # curvature converges slowly. A model's error persists, so they add up from step to step.
        points = np.column_stack([np.vstack([state, guess[:-1, 1:5]]), guess[:, 0]])
        margins = STDS * STEP**2 * model.predict(points).std[:, 1].cumsum().cumsum()
        self.arguments["ubg"][4 * HORIZON :] = (
            (ANGLE_LIMIT - margins).clip(ANGLE_LIMIT / 4).repeat(2)
        )
        self.solve()
        return self.plan[0]


def drive(controller, model, *, learns, steps=STEPS):
    """Move back and forth, unless the pole falls.

    Return the model, and each step's miss, angle, hits and seconds.
    """
    random, moved, state, log = np.random.default_rng(1), motion(), np.zeros(4), []
    for step in range(steps):
        began = time.perf_counter()
        goal = 0.5 if step // 50 % 2 else -0.5
        point = np.append(state, controller.force(state, goal, model))
        solved = time.perf_counter() - began
        residual = true_residual(point, WORN if step >= WEAR_AT else 1.0)
        expected = model.predict(point)
        hits = np.abs(residual - expected.mean) <= 2 * expected.std
        if learns:
            model = model.observe(point, residual + random.normal(0, NOISE, 2))
        state = moved(point, residual).full().ravel()
        log.append((abs(state[0] - goal), abs(state[2]), hits.mean(), solved))
        if abs(state[2]) > BOUNDS["angle"][1]:
            break
    return model, np.array(log)


def trained(**options):
    random = np.random.default_rng(0)
    x = random.uniform(*np.array(list(BOUNDS.values())).T, (ROWS, 5))
    y = [true_residual(point, 1.0) for point in x] + random.normal(0, NOISE, (ROWS, 2))
    data = distill.Dataset(
        x, y, input_names=list(BOUNDS), output_names=["cart", "pole"], noise_variance=NOISE**2
    )
    return distill.train(data, BOUNDS, window=WINDOW, **options)


def main():
    model = trained()
    warnings.filterwarnings("ignore", category=distill.DistillWarning)  # The wear is a surprise.
    residual = model.as_casadi(parametric=True, native=True, points=HORIZON)
    controller = Controller(residual, len(model.parameters()))
    print(f"The angle's limit is {ANGLE_LIMIT}. On the worn track, over at most 100 last steps:")
    for name, learns in (("frozen", False), ("learning", True)):
        log = drive(controller, model, learns=learns)[1]
        miss, angle, hits, seconds = log[WEAR_AT:][-100:].T
        print(f"{name}: the pole stays up for {len(log)} of {STEPS} steps")
        print(f"  largest angle {angle.max():.3f}, ends {miss[-1]:.2f} from its goal")
        print(f"  two stds hold {hits.mean():.0%} of the residuals")
        print(f"  a solve takes {1e3 * np.median(seconds):.0f} ms")


if __name__ == "__main__":
    main()

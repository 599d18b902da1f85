"""A closed-loop trajectory, whose rows lie along a thin tube as a controller's logs do."""

import numpy as np

from distill.backends.ops import Floats

_STEP = 0.05  # This is the controller's period, in seconds.


def track(rows: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Log a car that laps a winding track, with the part of its yaw acceleration to be learnt.

    The inputs are its speed, its lateral speed, its yaw rate, the steering angle and the throttle.
    """
    speed, slip, yaw, distance, log = 8.0, 0.0, 0.0, 0.0, []
    for _ in range(rows):
        curvature = 0.04 * np.sin(distance / 15) + 0.02 * np.sin(distance / 5 + 1)
        steering = 2.6 * curvature + 0.15 * (speed * curvature - yaw) + 0.005 * rng.normal()
        throttle = np.tanh(0.5 * (11 - 80 * abs(curvature) - speed)) + 0.05 * rng.normal()
        front = 5 * np.tanh(8 * (steering - (slip + 1.2 * yaw) / speed))
        rear = 6 * np.tanh(-8 * (slip - 1.4 * yaw) / speed) * np.sqrt(1 - 0.3 * throttle**2)
        turning = (1.2 * front * np.cos(steering) - 1.4 * rear) / 1.7
        log.append([speed, slip, yaw, steering, throttle, turning + 0.02 * rng.normal()])
        distance += _STEP * speed
        slip += _STEP * (front + rear - speed * yaw + 0.2 * rng.normal())
        yaw += _STEP * turning
        speed += _STEP * (3 * throttle - 0.01 * speed**2)
    table = np.array(log)
    return table[:, :-1], table[:, -1]

"""Bayesian optimisation in plain HTTP, from no rows: open a trial, measure, observe.

Start `gp-distill serve`, then run this. `DISTILL_URL` and `DISTILL_TOKEN` name another service.
A second run carries on with the first one's results, and with any trial that it left open.
"""

import math
import os

import httpx

NAME, STEPS = "branin", 30
TRIALS = f"/models/{NAME}/trials"


def experiment(a, b):
    """Stands for what is costly to measure: Branin's function, whose minimum is 0.398."""
    valley = b - 5.1 / (4 * math.pi**2) * a**2 + 5 / math.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10


def main():
    url, token = os.environ.get("DISTILL_URL", "http://127.0.0.1:8000"), os.getenv("DISTILL_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # With `trust_env` on, a proxy in the environment would be sent the token and the results.
    http = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

    def get(path):
        return http.get(path).raise_for_status().json()

    def post(path, **body):
        return http.post(path, json=body).raise_for_status().json()

    def wait(job):
        while job and job["state"] in ("queued", "running"):
            job = get(f"/jobs/{job['id']}?wait=20")

    if http.get(f"/models/{NAME}").status_code == httpx.codes.NOT_FOUND:
        nothing = {"x": [], "y": [], "input_names": ["a", "b"], "output_names": ["loss"]}
        wait(post("/distill", name=NAME, dataset=nothing, bounds={"a": [-5, 10], "b": [0, 15]}))
    http.put(f"/models/{NAME}/goal", json={"minimize": "loss"}).raise_for_status()
    measured = get(f"/models/{NAME}/rows")["y"]
    best = min((loss for (loss,) in measured if loss is not None), default=math.inf)
    for step in range(1, STEPS + 1):
        # This is the only worker, so an open trial is one that an earlier run did not finish.
        trial, *_ = get(TRIALS)["trials"] or post(TRIALS)["trials"]
        loss = experiment(**trial["x"])
        observed = post("/observe", model=NAME, trials=[trial["id"]], y=[loss])
        wait(observed["redistillation"])  # A refit, which a slower experiment need not wait for.
        best = min(best, loss)
        print(f"step {step}: measured {loss:.3f}, version {observed['version']}, best {best:.3f}")


if __name__ == "__main__":
    main()

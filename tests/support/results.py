"""Made-up results of a study."""

import numpy as np

from rtcore.study.result import Result

SEAMS = ("prefix_error", "position_jump", "velocity_jump", "played_jump")


def made_up(settings, tasks, instances):
    """Each setting after the second is a little worse than the one before."""
    rng = np.random.default_rng(0)
    ease = dict(zip(tasks, rng.uniform(0.5, 0.9, len(tasks)), strict=True))

    def result(task, instance, harm):
        q = rng.binomial(3, ease[task] - harm) / 3
        steps = float(rng.integers(200, 400) + 300 * (1 - q) // 1)
        metrics = {"q": q, "success": float(q == 1), "steps": steps, "q_earned": q}
        metrics |= {"evaluations": 4 * steps, "refused": 0.0, "without_rows": 0.0, "faults": 0.0}
        metrics |= {name: rng.uniform(0, 0.02) + harm / 10 for name in SEAMS}
        return Result(task, instance, metrics | {"jerk": rng.uniform(50, 900)}, model="ab12")

    return {
        name: [result(task, i, 0.03 * max(n - 1, 0)) for task in tasks for i in range(instances)]
        for n, name in enumerate(settings)
    }

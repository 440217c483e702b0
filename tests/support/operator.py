"""A scripted operator, who conducts a study on real arms with the simulator for a robot."""

import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue
from threading import Event, Thread

from drivers.sim import server
from drivers.sim.simulator import Simulator


class Bench:
    """`rtcore sim`, with a table that the operator can reach."""

    def __init__(self, config):
        self._simulator, self._errands, self._stop = Simulator(config, True), SimpleQueue(), Event()
        self._thread = Thread(
            target=server.run, args=(config, self._simulator, self._between_steps)
        )
        self._thread.start()

    def at_the_table(self, errand):
        self._errands.put((errand, done := Future()))
        return done.result(10)

    def close(self):
        self._stop.set()
        self._thread.join()
        self._simulator.close()

    def _between_steps(self):
        while not self._errands.empty():
            errand, done = self._errands.get()
            done.set_result(errand(self._simulator.world))
        return self._stop.is_set()


def conduct(config, arguments, void=(), redo=(), parks=lambda run: True):
    """Those runs, counted from 1, are voided at once or afterwards. Gives all that was said."""
    line = [sys.executable, "-m", "rtcore", "eval", "--json", *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    heard, runs, parked, to_redo = [], 0, True, set(redo)
    with (
        closing(Bench(config)) as bench,
        subprocess.Popen(line, text=True, bufsize=1, **pipes) as study,
    ):
        for said in study.stderr:
            heard.append(said)
            if said.startswith("Type success"):
                runs, parked = runs + 1, not parks(runs + 1)
                q = bench.at_the_table(
                    lambda w: sum(map(w.holds, w.task.goals)) / len(w.task.goals)
                )
                answer = "void" if runs in void else {0: "Failure", 1: "success"}.get(q, q)
            elif not said.startswith("Type"):
                continue
            elif runs in to_redo:
                answer = to_redo.remove(runs) or "redo"
            elif not parked:
                answer, parked = "home", True
            elif "go to" in said:
                answer = "go"
            else:
                answer = "quit"
            print(answer, file=study.stdin)
        return "".join(heard), study.stdout.read()

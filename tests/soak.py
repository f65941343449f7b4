"""Kill a sweep at random moments, and check that it ends with the results of an uninterrupted one."""

import argparse
import os
import random
import re
import shutil
import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.processes import Command, read_outputs, wait_until
from harness import Workspace

SWEEP = "-m", "approach=softmax,eos,openmax,evm,proser", "evm.tail_size=10", "trainer.max_epochs=8"
STEP = re.compile(", epoch |: test accuracy")  # In the log: an epoch or a job has ended.
SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
# A signal is sent after some steps and a delay, so that few arrive during startup.
MAX_STEP_COUNT, MAX_DELAY = 3, 0.1  # The delay is a fraction of the uninterrupted sweep's duration.


class Soak:
    def __init__(self, root, overrides, seed):
        self.workspace, self.directory, self.random = Workspace(root), root / "sweep", random.Random(seed)
        self.workspace.started = []
        self.overrides = *SWEEP, "proser.epochs=4", f"hydra.sweep.dir={self.directory}", *overrides
        command, started = self.start_sweep(), time.monotonic()
        exit_unless(command.wait_for_exit() == 0, command.output)
        self.duration = time.monotonic() - started
        self.expected = self.pop_outputs()

    def start_sweep(self):
        command = Command(self.workspace, *self.overrides)
        command.wait_for_output("aunching")
        return command

    def pop_outputs(self):
        """Return a finished sweep's outputs, and delete the sweep and its store."""
        jobs = sorted(self.directory.glob("[0-9]*"))
        outputs = [read_outputs(self.workspace.store, job) for job in jobs]
        shutil.rmtree(self.directory)
        shutil.rmtree(self.workspace.store)
        return outputs

    def run_sweep(self, kill):
        """Run the command once, and return the signal that ended it, if one did."""
        steps = len(list(self.directory.glob("*/result.json"))) + self.random.randint(0, MAX_STEP_COUNT)
        command, number = self.start_sweep(), self.random.choice(SIGNALS)
        wait_until(lambda: len(STEP.findall(command.output)) >= steps or not command.process.is_alive())
        command.process.join(self.random.uniform(0, MAX_DELAY * self.duration) if kill else None)
        if command.process.is_alive():
            (os.killpg if number == signal.SIGINT else os.kill)(command.process.pid, number)
        code = command.wait_for_exit()
        wait_until(lambda: not command.list_processes())
        if code == 0:
            exit_unless(
                "jobs finished" in command.output, f"An unfinished sweep exited with 0:\n{command.output}"
            )
            exit_unless(
                self.pop_outputs() == self.expected, "The results differ from the uninterrupted sweep's."
            )
            return None
        exit_unless(
            code in (-number, 128 + number), f"{number.name} led to exit code {code}:\n{command.output}"
        )
        return number


def exit_unless(condition, message):
    if not condition:
        sys.exit(message)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for the sweep, such as trainer.devices=2")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with TemporaryDirectory() as root:
        soak, kill_count, sweep_count = Soak(Path(root), arguments.overrides, arguments.seed), 0, 0
        while (number := soak.run_sweep(kill=kill_count < arguments.kills)) or kill_count < arguments.kills:
            if number:
                kill_count += 1
                job_count = len(list(soak.directory.glob("*/result.json")))
                entry_count = len(list(soak.workspace.store.glob("*/*/manifest.json")))
                print(f"{kill_count}: {number.name}, {job_count} jobs finished, {entry_count} entries stored")
            else:
                sweep_count += 1
                print("The results equal the uninterrupted sweep's. Starting again with an empty store.")
    print(f"{kill_count} kills in {sweep_count + 1} sweeps. All weights, scores and metrics matched.")


if __name__ == "__main__":
    main()

"""`osr-bench thesis`: the thesis's whole study, from the base networks to the report."""

import argparse
from pathlib import Path

from osr_bench.errors import InputError


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="osr-bench thesis",
        description="Train Softmax and EOS, run the thesis's grids, choose on validation data, and report "
        "the test results. Stop it at any time: the same command resumes from there.",
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="such as data.root, model or hydra/launcher"
    )
    parser.add_argument("--list", action="store_true", help="show the steps and their progress; run nothing")
    parser.add_argument(
        "--out", type=Path, default=Path("multirun/thesis"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--protocols", nargs="+", default=["1,2,3"], metavar="NAME", help="default: 1 2 3")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="a directory of your own configs")
    arguments = parser.parse_intermixed_args(argv)
    # Overrides that follow --protocols end up among its values. Their order matters: the last one wins.
    override_set = {*(item for item in arguments.protocols if "=" in item), *arguments.overrides}
    overrides = [item for item in argv if item in override_set]
    protocols = [name for item in arguments.protocols if "=" not in item for name in item.split(",") if name]
    if not protocols:
        parser.error("--protocols needs a name")

    from osr_bench.launch.thesis import plan_study

    steps = plan_study(arguments.out, list(dict.fromkeys(protocols)), overrides, arguments.config_dir)
    for step in steps:
        step.check_settings()
    if arguments.list:
        for step in steps:
            print(f"# {step.progress}\n{step.command}")
        finished_count = sum(len(step.result_files) for step in steps)
        print(f"# {finished_count} of {sum(step.job_count for step in steps)} finished")
        return

    for step in steps:
        step.check_data()
    failures = []
    for number, step in enumerate(steps, 1):
        print(f"Step {number} of {len(steps)}, {step.progress}", flush=True)
        try:
            step.run()
        except InputError as error:
            failures.append(f"{step.directory.name}: {error}")
            print(failures[-1], flush=True)

    if any(step.result_files for step in steps):
        from osr_bench.report.build import write_report

        print(write_report([arguments.out], arguments.out / "report"))
    if failures:
        raise InputError(
            "\n".join(["The study is incomplete. The same command runs the remaining jobs.", *failures])
        )

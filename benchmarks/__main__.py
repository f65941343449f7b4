"""Print a Markdown table of every benchmark whose inputs are given."""

import argparse
from pathlib import Path
from pkgutil import resolve_name

# Each benchmark, and the option that it cannot run without.
BENCHMARKS = {
    "posthoc:evm_grid": "vast",
    "command_line:sweep": "vast",
    "posthoc:evm_point": "vast",
    "posthoc:evm_shapes": "vast",
    "posthoc:openmax_grid": "vast",
    "posthoc:evm_large": None,
    "scorers:scorers": None,
    "ood_library:ood_library": None,
    "posthoc:oscr": None,
    "lists:image_list": None,
    "images:cold_start": "images",
    "images:loader": "images",
    "training:training": "images",
    "training:wide_resnet": None,
    "training:proser": None,
    "pretrained:image_extraction": "images",
    "pretrained:text_extraction": "clinc",
    "pretrained:detectors": "imagenet",
    "deployment:predict": "images",
    "deployment:export": "images",
    "reports:report": None,
    "command_line:startup": None,
    "accuracy:accuracy": "cifar",
}


def main() -> None:
    names = {name.partition(":")[2]: name for name in BENCHMARKS}
    parser = argparse.ArgumentParser("make bench ARGS=...", description=__doc__)
    parser.add_argument("--vast", type=Path, help="a checkout of Vastlab/vast")
    parser.add_argument("--images", type=Path, help="a directory of full-size JPEGs, as in ImageNet")
    parser.add_argument("--features", type=Path, nargs="*", default=[], help=".npz files of real features")
    parser.add_argument("--cifar", type=Path, help="an .npz of CIFAR-10: x_train, y_train, x_test, y_test")
    parser.add_argument("--clinc", type=Path, help="CLINC150 as one CSV file")
    parser.add_argument("--imagenet", type=Path, help="ImageNet, or a copy with protocol 2's dog breeds")
    parser.add_argument("--compile", action="store_true", help="also time training with compile=true")
    parser.add_argument("--only", nargs="+", choices=names, default=list(names))
    options = parser.parse_args()

    from benchmarks.measure import HEADER, describe_machine

    print(f"{describe_machine()}\n\n{HEADER}")
    skipped = []
    for name in options.only:
        if (required_option := BENCHMARKS[names[name]]) and not getattr(options, required_option):
            skipped.append(f"{name} (needs --{required_option})")
            continue
        for row in resolve_name(f"benchmarks.{names[name].replace(':', ':benchmark_')}")(options):
            print(row, flush=True)
    if skipped:
        print(f"\nNot run: {', '.join(skipped)}.")


if __name__ == "__main__":
    main()

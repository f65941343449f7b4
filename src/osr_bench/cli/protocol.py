"""`osr-bench protocol`: show a protocol's classes, sample counts and problems, and write its files."""

from __future__ import annotations

import argparse
import inspect
from typing import TYPE_CHECKING

from osr_bench.errors import InputError

if TYPE_CHECKING:
    from osr_bench.config.sections import ProtocolConfig


def main(argv: list[str]) -> None:
    args = _create_parser().parse_intermixed_args(argv)

    from osr_bench.config.registry import resolve_component
    from osr_bench.protocols import catalog, export, overview
    from osr_bench.utils.paths import expand_path

    config = _compose_protocol(args.name, args.overrides, args.config_dir)
    load = resolve_component("loader", config.loader).load()
    summarize = getattr(inspect.getmodule(load), "summarize_protocol", None)
    if summarize and not (config.arguments.get("root") or args.csv):
        classes, sizes = summarize(**config.arguments)
        print(overview.format_overview(classes, sizes))
        subject = "counts" if sizes else "classes"
        print(f"\nThese are the {subject} of the complete data set. Add data.root=DIR to count your copy.")
        return

    protocol = load(**config.arguments)
    print(overview.format_overview(protocol.classes, overview.count_class_samples(protocol)))
    if protocol.missing_classes:
        print(f"\nMissing classes ({len(protocol.missing_classes)}): {' '.join(protocol.missing_classes)}")
    if protocol.validates_on_train:
        print("\nThe val samples are also in train. protocol.val_share=0.1 holds them out.")
    if protocol.partial:
        print("\nThis data is partial: its results are not comparable with published ones.")
    if protocol.problems:
        raise InputError(" ".join(protocol.problems))
    if args.csv:
        prefix = f"p{config.name[-1]}" if config.name in catalog.NAMES else config.name
        for path in export.write_csv(protocol, expand_path(args.csv), prefix):
            print(f"Wrote {path}")


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="osr-bench protocol",
        description="Show a protocol's classes, sample counts and openness, and any problems with its data.",
        epilog="Example: osr-bench protocol folder data.root=photos protocol.unknown=3",
    )
    parser.add_argument("name", metavar="NAME", help="a protocol, or a YAML file of WordNet superclasses")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="settings, as in a job")
    parser.add_argument("--csv", metavar="DIR", help="write the train, val and test lists there")
    parser.add_argument("--config-dir", metavar="DIR", help="an additional config directory, as in a job")
    return parser


def _compose_protocol(name: str, overrides: list[str], config_dir: str | None) -> ProtocolConfig:
    from osr_bench.config.composition import compose_config, create_job, translate_config_errors
    from osr_bench.config.overrides import normalize_overrides, quote_value

    if "=" not in name and name.lower().endswith((".yaml", ".yml")):
        first = ["protocol=wordnet", f"protocol.file={quote_value(name)}"]
    else:
        first = [name if "=" in name else f"protocol={name}"]
    with translate_config_errors():
        return create_job(compose_config(normalize_overrides(first + overrides), config_dir)).config.protocol

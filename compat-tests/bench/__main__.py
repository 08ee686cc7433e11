"""Starts Klamm and Apache Kafka or Pulsar in turn, loads both alike, and prints their ratios."""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness import peers
from harness.codec import definitions

from . import chart, links, loads, machine, main_rows, pulsars, rounds, speed, table
from .probes import Figures, Load

LOADS = ["bench", "tools"]


def arguments() -> argparse.Namespace:
    names = [*rounds.MAIN, *rounds.FEATURES, *links.WORKS, "pulsar"]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=["main", *names],
        default=names,
        metavar="WORK",
        help=f"main, which is {', '.join(rounds.MAIN)}; or {', '.join(names[len(rounds.MAIN) :])}",
    )
    parser.add_argument(
        "--brokers", nargs="+", choices=["klamm", "kafka"], default=["klamm", "kafka"]
    )
    parser.add_argument(
        "--loads", nargs="+", choices=LOADS, default=LOADS, help="klamm bench, Kafka's perf tools"
    )
    parser.add_argument(
        "--dir",
        type=Path,
        default=peers.REPOSITORY / "target",
        help="on the disk to measure; needs 30 GB",
    )
    parser.add_argument(
        "--samples", type=Path, help="a file that keeps the figures, so that runs add up"
    )
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the main rows in")
    return parser.parse_args()


def measure(options: argparse.Namespace, folder: Path) -> Iterator[tuple[str, str, Figures]]:
    chosen = {*options.only, *(rounds.MAIN if "main" in options.only else [])}
    # Neither this nor the clients' own starts may fall into a broker's.
    definitions()
    # The order alternates, so that neither broker always finds the disk rested.
    turns = [kind for n in range(options.rounds) for kind in options.brokers[:: -1 if n % 2 else 1]]
    with Load("Load.java") as load, loads.generators(folder) as generators:
        generators = [generator for generator in generators if generator.name in options.loads]
        if "tools" in options.loads:
            # Their JVM needs a whole turn to warm up, or the first broker would pay for that.
            warming = chosen & {*speed.NAMES} - {"latency", "sync"}
            list(rounds.Round(turns[0], warming, folder, load, generators[-1:]).run())
        for number, kind in enumerate(turns):
            one = rounds.Round(kind, chosen, folder, load, generators)
            if "machine" in chosen and number % len(options.brokers) == 0:
                with one.new_folder() as bare:
                    yield from (("machine", *result) for result in machine.limits(bare))
            yield from ((kind, *result) for result in one.run())
    if copies := [(kind, work) for work in links.WORKS if work in chosen for kind in turns]:
        yield from links.run(copies, folder)
    if "pulsar" in chosen:
        yield from pulsars.run(options.rounds, folder)


def main() -> None:
    options = arguments()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=options.dir.resolve()) as name:
        kept: Path = options.samples or Path(name, "samples")
        with kept.open("a", buffering=1) as file, machine.full_page_cache(Path(name)):
            for kind, work, figures in measure(options, Path(name)) if options.rounds else []:
                shown = (f"{figure}={table.number(value)}" for figure, value in figures.items())
                print(kind, work, *shown, file=sys.stderr)
                print(json.dumps([kind, work, figures]), file=file)
        samples: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
        for kind, work, figures in map(json.loads, kept.read_text().splitlines()):
            for figure, value in figures.items():
                samples[kind, work, figure].append(value)
    tables = [*main_rows.render(samples), table.render(samples)]
    tables.append(table.render(samples, pulsars.ROWS, "pulsar"))
    print("\n\n".join(filter(None, tables)))
    if options.chart:
        options.chart.write_text(chart.draw(samples))


main()

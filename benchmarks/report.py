"""Run `race.py`'s measurements several times, and report their medians as a table and a chart.

Each measurement has a fresh process and an empty ad_compiler cache. The JSON file is saved
after every one; `--resume` adds only what it lacks, so `--resume --runs 0` just reports it.
"""

import argparse
import itertools
import json
import math
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import harness
import race
from harness import Row

Medians = dict[str, dict[str, Row]]  # by workload, then by tool
US = "ad_compiler"


def measure(tool: str, name: str, options: argparse.Namespace) -> Row:
    """One of `race.py`'s measurements."""
    python = dict(pair.split("=", 1) for pair in options.python).get(tool, sys.executable)
    limit = options.timeout or (race.TORCH_COMPILE_TIMEOUT if tool == "torch-compile" else 120)
    arguments = (name, f"--tool={tool}", f"--seconds={options.seconds}")
    with tempfile.TemporaryDirectory() as cache:
        row = harness.run_fresh(harness.RACE, *arguments, python=python, cache=cache, timeout=limit)
        if options.keep_cache:
            shutil.copytree(cache, options.keep_cache, dirs_exist_ok=True)
    return row


def collect(figures: Row, options: argparse.Namespace) -> None:
    """Add the missing samples, a whole round at a time so that stopping early loses least."""
    for run, name, tool in itertools.product(range(options.runs), options.names, options.tools):
        rows = figures["samples"].setdefault(name, {}).setdefault(tool, [])
        if len(rows) <= run and all(row["status"] == "ok" for row in rows):
            rows.append(measure(tool, name, options))
            harness.save(options.json, figures)
            print(f"run {run + 1}, {name}, {tool}: {race.cell(rows[-1])}", file=sys.stderr)


def median_row(rows: list[Row]) -> Row:
    """The medians of a tool's runs, or its first failure."""
    if failures := [row for row in rows if row["status"] != "ok"]:
        return failures[0]
    keys = ("first_s", "median_s", "peak_mib")
    middle = {key: statistics.median(row[key] for row in rows) for key in keys}
    return {"status": "ok", "runs": len(rows), "check": rows[-1]["check"], **middle}


def medians_of(samples: dict[str, dict[str, list[Row]]]) -> Medians:
    """The median row of everything that was measured at least once."""
    return {
        name: {tool: median_row(rows) for tool, rows in tools.items() if rows}
        for name, tools in samples.items()
    }


def summarise(medians: Medians) -> Row:
    """The ratios and their geometric means. A tool whose results disagree is left out."""
    speed, first, problems = {}, {}, []
    for name, rows in medians.items():
        wrong = race.disagreeing(name, rows)
        problems += [f"{name}: {tool} disagrees" for tool in sorted(wrong)]
        good = {t: row for t, row in rows.items() if row["status"] == "ok" and t not in wrong}
        if US in rows and rows[US]["status"] != "ok":
            problems.append(f"{name}: {US}: {rows[US]['status']}")
        if US in good and (peers := good.keys() & race.PEERS):
            speed[name] = min(good[peer]["median_s"] for peer in peers) / good[US]["median_s"]
        if US in good and "jax" in good:
            first[name] = good[US]["first_s"] / good["jax"]["first_s"]
    return {
        "speed": speed,
        "first_call": first,
        "speed_mean": statistics.geometric_mean(speed.values()) if speed else None,
        "first_call_mean": statistics.geometric_mean(first.values()) if first else None,
        "problems": problems,
    }


def print_report(medians: Medians, summary: Row) -> None:
    """The Markdown table and the lines below it."""
    ran = [(t, row) for rows in medians.values() for t, row in rows.items() if "runs" in row]
    tools = [tool for tool in race.TOOLS if tool == US or tool in dict(ran)]
    counts = " to ".join(map(str, sorted({row["runs"] for _, row in ran})))
    print(f"Median ms per call (first call in s). Runs of each: {counts or 0}.\n")
    harness.print_table(
        ["workload", *tools, f"best peer / {US}"],
        [
            [name, *(race.cell(rows[t]) if t in rows else None for t in tools), ratio]
            for name, rows in medians.items()
            for ratio in [summary["speed"].get(name)]
        ],
    )
    for key, title in (("speed", f"Best peer / {US}"), ("first_call", f"First call, {US} / jax")):
        mean = harness.show(summary[f"{key}_mean"])
        print(f"- {title}, geometric mean over {len(summary[key])} of {len(medians)}: {mean}")
    print("\n" + ("\n".join(summary["problems"]) or "All check vectors agree."))


def chart(ratios: dict[str, float]) -> str:
    """An SVG bar chart on a logarithmic axis: wins go right of 1, and losses left."""
    bars = sorted(ratios.items(), key=lambda bar: -bar[1])
    bars.append(("geometric mean", statistics.geometric_mean(ratios.values())))
    lowest = min(math.floor(math.log2(min(ratios.values()))), -1)
    highest = max(math.ceil(math.log2(max(ratios.values()))), 1)
    width, left, right, top, pitch = 680, 140, 620, 44, 24
    bottom = top + pitch * len(bars)

    def across(ratio: float) -> float:
        return round(left + (right - left) * (math.log2(ratio) - lowest) / (highest - lowest), 1)

    def text(x: float, y: float, words: str, anchor: str) -> str:
        return f'<text x="{x:g}" y="{y}" text-anchor="{anchor}">{words}</text>'

    title = f"Time of the best peer / time of {US} (above 1, {US} is faster)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 32}" '
        f'viewBox="0 0 {width} {bottom + 32}" font-family="sans-serif" font-size="13" fill="#222">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 24, title, "middle"),
    ]
    for power in range(lowest, highest + 1):
        x, colour = across(2**power), "#ddd" if power else "#222"
        parts.append(f'<path d="M{x} {top - 4}V{bottom + 4}" stroke="{colour}"/>')
        parts.append(text(x, bottom + 20, f"{2**power:g}", "middle"))
    for index, (name, ratio) in enumerate(bars):
        y, (start, end) = top + pitch * index, sorted((across(1), across(ratio)))
        colour = "#555" if name not in ratios else "#2b6cb0" if ratio >= 1 else "#dd6b20"
        parts.append(f'<path d="M{start} {y + 12}H{end}" stroke="{colour}" stroke-width="16"/>')
        parts.append(text(left - 12, y + 17, name, "end"))
        parts.append(text(end + 6, y + 17, harness.show(ratio), "start"))
    return "\n".join([*parts, "</svg>\n"])


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=race.TOOLS, default=["jax", US])
    parser.add_argument("--names", nargs="+", choices=race.WORKLOADS, default=race.WORKLOADS)
    parser.add_argument("--python", action="append", default=[], metavar="TOOL=PATH")
    parser.add_argument("--runs", type=int, default=3, help="take the median of this many")
    parser.add_argument("--seconds", type=float, default=0.5, help="timing budget")
    parser.add_argument("--timeout", type=float, help="default 120; torch-compile 60")
    parser.add_argument("--json", type=Path, help="write the figures here")
    parser.add_argument("--svg", type=Path, help="write the chart here")
    parser.add_argument("--resume", action="store_true", help="start from the JSON file's samples")
    parser.add_argument("--keep-cache", type=Path, help="gather what was compiled in this folder")
    options = parser.parse_args()
    figures = {"machine": harness.machine(), "samples": {}}
    if options.resume:
        if not (options.json and options.json.exists()):
            parser.error("--resume needs --json to name an existing file")
        figures = json.loads(options.json.read_text())
    try:
        collect(figures, options)
    except KeyboardInterrupt:
        print("Interrupted: this is what was measured.", file=sys.stderr)
    medians = medians_of(figures["samples"])
    summary = summarise(medians)
    harness.save(options.json, {**figures, "medians": medians, "summary": summary})
    print_report(medians, summary)
    if options.svg and summary["speed"]:
        options.svg.write_text(chart(summary["speed"]))
    return int(bool(summary["problems"]))


if __name__ == "__main__":
    sys.exit(main())

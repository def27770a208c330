"""The command line: `python -m ad_compiler cache [--clear]`."""

import argparse
from collections.abc import Sequence

from .runtime.native import cache


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m ad_compiler")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("cache", help="show where the disk cache is, and its size")
    command.add_argument("--clear", action="store_true", help="delete its entries first")
    if parser.parse_args(arguments).clear:
        try:
            cache.clear()
        except OSError as error:
            parser.exit(1, f"cannot clear the cache: {error}\n")
    sizes = [status.st_size for _, status in cache.entries()]
    print(f"{cache.cache_directory()}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()

"""`seldet cache`"""

import argparse
import shutil

from ..runtime.cache.eviction import evict_entries, get_size_limit, list_entries
from ..runtime.cache.store import Cache
from ..runtime.errors import SeldetError
from ..runtime.jit.kernels import get_kernel_directory
from .options import add_cache_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear", action="store_true", help="delete seldet's entries, except those that a running job uses"
    )
    add_cache_option(parser)


def run_command(args: argparse.Namespace) -> int:
    cache_directory, kernel_directory = Cache(args.cache).directory, get_kernel_directory()
    size_limit = get_size_limit()
    if args.clear:
        evict_entries(cache_directory, 0)
        if kernel_directory.is_relative_to(cache_directory):  # otherwise other caches share the kernels
            shutil.rmtree(kernel_directory, ignore_errors=True)
    entries = list_entries(cache_directory)
    cache_size = sum(entry.size for entry in entries)
    kernel_size = sum(path.stat().st_size for path in kernel_directory.rglob("*.nb[ci]"))
    print(
        f"{cache_directory}: {_format_size(cache_size)} in {len(entries):,} entries, "
        f"limit {_format_size(size_limit)}"
    )
    print(f"{kernel_directory}: {_format_size(kernel_size)} of compiled kernels")
    if args.clear and entries:
        raise SeldetError(f"{len(entries):,} entries remain: a running job uses them, or they are read-only")
    return 0


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.1f} MB"

"""The parts of the benchmarks' report that `demo` prints."""

from cubemm.bench.products import print_products
from cubemm.bench.report import print_json_with_machine, print_machine

__all__ = ["print_json_with_machine", "print_machine", "print_products"]

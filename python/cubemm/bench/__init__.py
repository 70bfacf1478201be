"""The benchmarks behind `cubemm bench` and `cubemm demo`. docs/performance.md has the method.

Suites, each with its options, cases and tables: products (projection and models), moe, real,
awkward, dense, sweep, conversions and llama. generation and neighbours run with `python -m`.

They all time through `harness`, which alternates the contenders. `ceilings` gives the roofline,
`reference` the float64 results, `suite` the base class and `report` the output. The other
modules make operands and wrap contenders.
"""

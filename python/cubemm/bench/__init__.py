"""The benchmarks behind `cubemm bench` and `cubemm demo`. docs/performance.md has the method."""

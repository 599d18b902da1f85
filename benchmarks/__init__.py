"""Each module with a `main` is one benchmark. docs/benchmarks.md has the commands and figures."""

"""The native runtime: a graph as a program of operations and arrays, for the C core to run."""

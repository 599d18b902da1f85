"""The native runtime, which lowers a graph to a program of instructions that the C core runs."""

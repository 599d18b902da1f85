"""The HTTP service, its workers and the command line.

Imports point one way: processes, storage <- jobs <- serving <- api <- server <- cli.
"""

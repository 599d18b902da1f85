"""The HTTP service, its workers and the command line.

Imports point one way: storage <- jobs <- api <- server <- cli.
"""

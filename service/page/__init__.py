"""The web page's files, what it shows, and the same report as one file."""

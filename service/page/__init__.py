"""The web page's static files, and the rendering of a model's report as one HTML file."""

"""The way of a request: metrics -> access -> a route -> the registry or the catalog."""

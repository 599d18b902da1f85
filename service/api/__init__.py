"""HTTP, and nothing else. The way of a request: front -> access -> a route -> serving or jobs."""

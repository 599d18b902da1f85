"""The HTTP layer. A request passes `middleware`, `access` and a route, to `serving` or `jobs`."""

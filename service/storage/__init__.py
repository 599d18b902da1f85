"""All state, in one SQLite or PostgreSQL database. One module for each kind of row."""

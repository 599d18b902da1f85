"""All state is in one SQLite or PostgreSQL database. Each kind of row has its module here."""

"""What the service needs of the library beyond its public names."""

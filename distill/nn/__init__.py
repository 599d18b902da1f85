"""The parts that networks are built from: the input embedding, radial features and layers."""

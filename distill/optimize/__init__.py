"""Where to measure next. Nothing here needs torch."""

"""Classic problems with known optima, on which the defaults are judged."""

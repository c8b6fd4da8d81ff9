"""Leader-following consensus: networks run, and their policies learned."""

"""Finding a method and its recipe. Nothing here is a method."""

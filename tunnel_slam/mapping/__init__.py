"""The map and the chainage."""

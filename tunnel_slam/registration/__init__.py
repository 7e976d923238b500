"""Registration with no initial guess."""

"""The only code that knows a file or message layout."""

"""The files of a recording, read in the same way whether they are whole or damaged."""

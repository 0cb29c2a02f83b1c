"""Frit's version. The command, the Python package and the archive all take it from here."""

VERSION = "0.2.0"

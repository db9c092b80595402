"""Sortie turns tracker tickets into coding-agent runs."""

__version__ = "0.2.0"

"""Carries out the effects that decisions have committed."""

"""Carries a posterior from one observation to the next, without factorising it again."""

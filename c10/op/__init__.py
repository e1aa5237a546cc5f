"""Ops and their dispatcher. Names no backend."""

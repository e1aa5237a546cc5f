"""Fourier transforms, short-time transforms and windows."""

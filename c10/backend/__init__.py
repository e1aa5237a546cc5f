"""The base class for backends."""

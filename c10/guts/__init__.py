"""The objects under every tensor. Knows no backend and no op."""

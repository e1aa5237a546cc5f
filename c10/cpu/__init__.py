"""CPU memory and threads."""

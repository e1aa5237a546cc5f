"""A tensor itself: copies and casts, its storage, its properties and its Python values."""

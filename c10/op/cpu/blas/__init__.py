"""Matrix products and factorisations on raw pointers."""

"""Matrix products, factorisations, solvers and norms."""

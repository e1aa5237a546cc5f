"""Under `as_torch`, c10's classes give PyTorch's modules as their `__module__`."""

# Each such module of PyTorch's, with the part of c10 that its classes come from.
borrowed: dict[str, str] = {}


def own_module(module: str) -> str:
    """The name of a class's module, in c10's spelling if the class is c10's."""
    return borrowed.get(module, module)

from typing import Any

class Linked:
    operands: list[Any]

"""The parts of complex tensors, and definitions of other topics' ops over those parts."""

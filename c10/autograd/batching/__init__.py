"""vmap. It is part of autograd because each must see through the other, in either order."""

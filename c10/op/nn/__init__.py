"""The ops of neural networks' layers, losses and optimisers."""

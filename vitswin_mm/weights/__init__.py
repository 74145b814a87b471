"""From the weights that people have to our state dict, and back."""

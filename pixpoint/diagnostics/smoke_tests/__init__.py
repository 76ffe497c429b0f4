"""The smoke tests of `doctor`: every method on a small street, and sparse convolution alone."""

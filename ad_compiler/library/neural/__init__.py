"""The mathematics of neural networks: activations, normalisation, convolution, pooling, losses."""

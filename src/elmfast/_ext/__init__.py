"""Compiled kernels: arrays in, arrays out. The stubs beside this file document them."""

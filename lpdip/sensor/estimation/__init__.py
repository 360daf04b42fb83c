"""Estimating noise: blocks, their spectra, cells of like blocks, a verdict on each, and a fit."""

"""Fitting a U-Net to one mosaic: what `VDIP` and `DIP` share."""

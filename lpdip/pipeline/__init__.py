"""From readings to an image: prepare, then a method in tiles, then finish."""

"""The demosaicing methods, what they have in common, and running them in tiles."""

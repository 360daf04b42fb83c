"""What a sensor adds to a frame besides noise, each measured only where the evidence is clear."""

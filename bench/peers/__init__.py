"""Other libraries' versions of our jobs, to compare with."""

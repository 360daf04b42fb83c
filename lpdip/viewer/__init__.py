"""The napari plugin. It uses only lpdip's public calls, and only napari imports it."""

"""One decoder for each file format. Each gives a `Raster`, and leaves what its values mean to others."""

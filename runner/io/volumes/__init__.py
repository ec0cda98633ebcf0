"""Volumes: NIfTI files, DICOM series and TIFF stacks. Each is a raster of depth, rows and columns."""

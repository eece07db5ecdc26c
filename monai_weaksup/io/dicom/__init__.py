"""DICOM series and segmentations. pydicom is imported only once a DICOM file turns up."""

"""The default model's ROI head, which uses the detector to classify boxes before scoring them."""

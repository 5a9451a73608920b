"""The ROI head, which encodes, scores and selects regions, and gives them their context."""

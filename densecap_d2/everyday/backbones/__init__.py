"""The backbone of the shipped models: a frozen vision transformer under a small trained neck."""

"""What the small shipped models add. No model of the papers uses any of it."""

"""Faster kernels for predicting on an x86 CPU. DENSECAP_FAST_CPU=0 turns them all off."""

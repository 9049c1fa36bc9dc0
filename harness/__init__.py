"""Injects faults into a topology and judges what is left."""

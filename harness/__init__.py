"""Injures a topology and judges what is left."""

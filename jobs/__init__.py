"""Whole tasks, made of the parts below."""

"""Keyed state: what each table holds, its encoding, its commit and its restore."""

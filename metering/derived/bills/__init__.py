"""Quantities to bill: for whom and when (`periods`), in which band (`tariff`), and how much."""

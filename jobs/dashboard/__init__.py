"""The dashboard's server: it follows the output topics into SQLite, and answers from there."""

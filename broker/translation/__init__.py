"""Translates a user's own topic into readings: see `docs/existing-topics.md`.

`source_reader` fetches the source records, `translator` reads them by a `mapping`, `merging` puts
them in time order, `regrouping` encodes them, and `pending_commit` holds them until the commit.
"""

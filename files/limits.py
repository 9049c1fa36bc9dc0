"""Bounds on users' input, far above real use. `docs/files.md` states them."""

RECORD_CHARS = 1_000_000
RECORD_LINES = 100  # of one CSV row, through line breaks in quoted cells
NESTING = 32
COLUMNS = 16_384  # as many as a worksheet has
HEADING_ROWS = 50  # the headings are looked for this far down
WORKSHEET_ROWS = 1_048_576
UNPACKED_BYTES = 2 * 10**9  # of a workbook or a zip archive
QUOTED_CHARS = 256  # of a user's text in a rejected row

"""The figures in PostgreSQL: its tables, and replacing their dates."""

from importlib.util import find_spec

from meterstream.metering.errors import BadInputError

if find_spec("psycopg") is None:
    raise BadInputError(
        "the load needs an extra. In meterstream's folder: pip install '.[lake,postgres]'"
    )

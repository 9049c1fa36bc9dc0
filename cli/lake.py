"""The commands of the lake."""

import click

lake_option = click.option(
    "--lake",
    default="meterstream-lake",
    show_default=True,
    metavar="FOLDER|s3://BUCKET/PREFIX",
    help="Where the Delta tables are.",
)

"""The one computation from readings to rows: `advance`, and `revise` on top of it.

It works on flat arrays of integers. Names and other texts are numbered before they come here.
"""

"""The large tables as columns of whole numbers, which add up far sooner than rows do.

`columns` and `rows` import numpy. Import them where they are first used, as an idle server is
smaller and starts sooner without it.
"""

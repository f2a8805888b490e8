"""Ordered parallel maps on threads, processes or a Dask cluster."""

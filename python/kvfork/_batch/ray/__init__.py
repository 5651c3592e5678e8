"""The batch runner on a Ray cluster."""

try:
    import pyarrow  # noqa: F401
    import ray  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'clusters need Ray Data ({error}); run: pip install "kvfork[ray]"'
    ) from error

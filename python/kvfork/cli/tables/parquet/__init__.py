"""Parquet files of rows and of results, through pyarrow."""

try:
    import pyarrow.parquet  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'Parquet needs pyarrow ({error}); run: pip install "kvfork[tables]"'
    ) from error

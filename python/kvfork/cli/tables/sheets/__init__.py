"""Rows from an Excel workbook, through openpyxl."""

try:
    import openpyxl  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'a workbook needs openpyxl ({error}); run: pip install "kvfork[tables]"'
    ) from error

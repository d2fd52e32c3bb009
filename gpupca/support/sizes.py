"""Byte counts and the width of text, as people see them. Each library loads on first use."""


def parse_size(text: str) -> int | None:
    """Bytes in a text such as "2GB" or "512 MiB"; None if it is no size."""
    from dask.utils import parse_bytes

    try:
        # Dask would take a unit alone, or no text at all, for one of that unit.
        return max(0, int(parse_bytes(text))) if any(map(str.isdigit, text)) else None
    except (OverflowError, ValueError):
        return None


def format_size(size: float) -> str:
    from humanize import naturalsize

    return naturalsize(size, format="%.4g")


def text_width(text: str) -> int:
    """In Latin letters: two for a Chinese character, none for a combining accent."""
    if text.isascii():
        return len(text)
    from wcwidth import width

    return width(text, control_codes="ignore")

"""Byte counts and the width of text, as people see them. Each library loads on first use."""


def parse_size(text: str) -> int | None:
    """Bytes in a text such as "2GB" or "512 MiB"; None if it is no size."""
    import bitmath

    try:
        # In capitals, because a small b would mean bits.
        spelled = text.strip().upper().replace("I", "i")
        return max(0, int(bitmath.parse_string(spelled, system=bitmath.SI, strict=False).bytes))
    except (OverflowError, ValueError):
        return None


def format_size(size: float) -> str:
    import bitmath

    amount = bitmath.best_prefix(float(size), system=bitmath.SI) if size >= 1 else bitmath.Byte(0)
    return str(amount.format("{value:.4g} {unit}"))


def text_width(text: str) -> int:
    """In Latin letters: two for a Chinese character, none for a combining accent."""
    if text.isascii():
        return len(text)
    from wcwidth import width

    return width(text, control_codes="ignore")

"""Curly quotes as plain ones. The English models were trained on text that had no curly ones."""

# Each character becomes exactly one other, so that offsets into the text still hold.
_PLAIN = {
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys(range(0xD800, 0xE000), "\ufffd"),  # half a surrogate pair makes spaCy raise
}


def plain_quotes(text: str) -> str:
    return text if text.isascii() else text.translate(_PLAIN)

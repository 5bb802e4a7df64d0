"""Text from before Unicode does not say which code page it is in."""

import re

import charset_normalizer

_OTHER_SCRIPTS = ["gb18030", "cp932", "cp949", "big5", "cp1251"]


def is_other_script(content: bytes, western: str) -> bool:
    """Whether that Western code page would garble it, as it is Chinese, Japanese, Korean or Cyrillic text."""
    if not re.search(rb"(?<![A-Za-z])[\x80-\xff]", content):  # Single accents within Latin words.
        return False
    readings = charset_normalizer.from_bytes(content, cp_isolation=[western, *_OTHER_SCRIPTS], threshold=9)
    best, own = readings.best(), [each for each in readings if western in each.could_be_from_charset]
    return not (best and own) or own[0].chaos > best.chaos or best.multi_byte_usage > 0

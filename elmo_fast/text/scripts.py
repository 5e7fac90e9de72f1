"""Chinese, Japanese, Thai and the other scripts that are written with no spaces between words."""

import re

UNSPACED_LANGUAGES = ("zh", "ja", "th")  # those that spaCy can split

_HAN = "\u3400-\u9fff"
_HIRAGANA = "\u3041-\u309f"
_KANA = "\u3041-\u30ff"
_THAI = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # with Lao, Tibetan, Burmese and Khmer
_LETTERS = _HAN + _KANA + _THAI

_LETTER = re.compile(f"[{_LETTERS}]")
_NOT_CHINESE = re.compile(f"[{_KANA}{_THAI}]")
_SPACE_BETWEEN_WORDS = re.compile(f"[{_LETTERS}] +[{_LETTERS}]")
_ATTACHED_MARK = re.compile(f"[{_LETTERS}][\u3001\u3002\uff01\uff0c\uff1f,!?]")
# Several words in a row. Katakana is left out, because one word of it can be long.
_PHRASE = re.compile(
    f"""
      [{_HAN}]{{6}} | [{_HAN}{_HIRAGANA}]{{11}} | [{_THAI}]{{20}}
    | [{_HAN}{_KANA}]{{2}} [\u3001\u3002\uff01\uff0c\uff1f]
    | [{_HAN}\u30a1-\u30ff] [はをがのに] [{_HAN}\u30a1-\u30ff] [{_HAN}{_KANA}]  # a particle
    | (?=[{_HAN}]{{3}}) .{{0,2}} [我你她很吗呢吧]  # a pronoun, "very", or a closing particle
    | (?=[{_HAN}]{{5}}) .{{0,4}} [的了是他不在有这]  # the commonest short words
    """,
    re.VERBOSE,
)


def has_unsplit_phrases(words: list[str]) -> bool:
    """Whether most of the text is in "words" that are really several, in one of these scripts."""
    phrases = [word for word in words if _PHRASE.search(word)]
    # One of these letters says at least as much as two Latin ones.
    return 2 * sum(map(_weight, phrases)) > sum(map(_weight, words))


def is_split_into_words(text: str) -> bool:
    """Whether someone has already put spaces between the words, as in "我们 去 银行 。"."""
    return (
        _SPACE_BETWEEN_WORDS.search(text) is not None
        and not _ATTACHED_MARK.search(text)
        and not has_unsplit_phrases(text.split())
    )


def is_chinese(text: str) -> bool:
    """For text in one of these scripts: it has no kana and no Thai."""
    return not _NOT_CHINESE.search(text)


def _weight(word: str) -> int:
    return len(word) + len(_LETTER.findall(word))

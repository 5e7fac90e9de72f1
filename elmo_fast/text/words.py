"""The `words` tokenizer: it splits punctuation and English clitics off, as the Penn Treebank does.

"It didn't work (twice)." becomes `It did n't work ( twice ) .`, and text that is already split
stays as it is. Hyphens and slashes stay inside their words, as in the released models' training
text.
"""

import re

from elmo_fast.text.quotes import plain_quotes

# A sentence never ends at one of these, since a name or a number follows.
TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Gen|Gov|Sen|Rep|Rev|Sgt|Lt|Col|Capt|vs|cf"
_ABBREVIATION = (
    rf"(?:{TITLES}|Jr|Sr|Inc|Corp|Ltd|Co|Bros|Ave|Blvd|Dept|Ph\.D|etc|approx|ext"
    r"|Jan|Feb|Apr|Aug|Sep|Sept|Oct|Nov|Dec|(?!I)[A-Z])\."
)
# Marks that never belong to a word: Latin, then Arabic, Urdu, Devanagari, Armenian, Ethiopic,
# Chinese and Japanese.
_MARKS = (
    r"()\[\]{}<>;!?\u00a1\u00ab\u00bb\u00bf\u2014\u2022\u2026\u2039\u203a"
    r"\u060c\u061b\u061f\u06d4\u0964\u0965\u0589\u1362\u1363"
    r"\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
)
_EMOJI = r"\u2600-\u27bf\U0001f000-\U0001faff"

# Each match becomes a token, and so does what lies between two matches. A pattern that can fail
# late has a bounded length, so that the time is linear in the word's length.
_PIECE = re.compile(
    rf"""(
      (?<![\w.@/-]) (?:
          (?:[a-z]{{2,8}}://|www\.|mailto:|[\w.-]{{1,64}}\.[a-z]{{2,4}}/)
          (?:[^<>"\[\]]{{0,2000}}[\w/=])?                          # a web address
        | [\w.+-]{{1,64}}@(?:[\w-]{{1,64}}\.){{1,8}}[a-z]{{2,20}}\b          # an e-mail address
        | (?:(?:[^\W\d_]\.){{2,8}} | {_ABBREVIATION}) (?!\w|\.\.)    # U.S., J. or Mr.
      )
    | ^(?:</?\w{{1,20}}> | \[[A-Z]{{3,4}}\] | '(?:t|em|\d\ds?))$   # <unk>, [SEP] or '90s
    | &\#?\w{{2,8}};(?:(?<=apos;)[a-z]{{1,2}}$)?                   # &amp;
    | (?i:n't|'(?:s|m|d|re|ve|ll))(?!\w)                           # a clitic
    | [:;]-?(?:\)+|\(+|[DP])$                                      # a smiley
    | [.!?\u2026]{{2,}} | -{{2,}} | '' | ``? | ^\*+ | (?<!\*)\*+(?![\w*]) | (?<=\w)-$
    | [{_MARKS}] | [{_EMOJI}][{_EMOJI}\u200d\ufe0f]*
    | (?<![\u05d0-\u05ea])" | "(?![\u05d0-\u05ea])                 # but not in a Hebrew acronym
    | (?<!\d)[,:] | [,:](?!\d)                                     # but not in 1,000 or 9:30
    | \.(?!\w) | (?<!\w)' | '(?!\w)                                # but not in 3.5 or o'clock
    | [$\u00a3\u00a5\u20ac](?=[\d.]) | (?<=\d)[%$\u20ac](?!\w)
    )""",
    re.VERBOSE,
)

_WORD_AND_MARK = re.compile(rf"[^\W_]+[,?!]|(?!{_ABBREVIATION})[^\W_]+\.")

_ATTACHED_MARK = re.compile(r'[^\W_](?:,\s|[.!?,")]+\s*\Z)')
_CUT_OFF = frozenset([*'.,:("', "n't", "'s", "'m", "'d", "'re", "'ve", "'ll"])
_WHOLE_WORD = re.compile(
    r"""
      [^\W_]+ (?: (?:[-./@_] | (?<=[0-9])[,:](?=[0-9])) [^\W_]+ )*  # e-mail, 9:30
    | https?://.*[^\W_]
    | . | [\x00-/:-@\[-`{-\x7f]+                                    # one mark, or ASCII ones: :)
    """,
    re.VERBOSE,
)


def split_words(text: str) -> list[str]:
    if count_if_split(text) >= 0:
        return text.split()
    tokens = []
    for word in plain_quotes(text).split():
        if word.isalnum():
            tokens.append(word)
        elif _WORD_AND_MARK.fullmatch(word):  # the commonest cut, which is made more quickly
            tokens += word[:-1], word[-1]
        elif _WHOLE_WORD.fullmatch(word):
            tokens.append(word)
        else:
            tokens += filter(None, _PIECE.split(word))
    return tokens


def count_if_split_in_python(text: str, /) -> int:
    """The number of tokens if the text is already split, or else -1.

    Text is raw if a comma, or the mark that closes the text, is attached to a word. Otherwise it
    is split if a stop, a clitic or the like stands alone, or if no word has anything to cut off.
    """
    if _ATTACHED_MARK.search(text):
        return -1
    words = text.split()
    is_split = not _CUT_OFF.isdisjoint(words) or all(map(_WHOLE_WORD.fullmatch, words))
    return len(words) if is_split else -1


try:
    from elmo_fast._text import count_if_split
except ImportError:  # installed with no compiler
    count_if_split = count_if_split_in_python

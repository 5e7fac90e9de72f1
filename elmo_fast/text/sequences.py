"""Telling a protein or a DNA sequence from a word in capitals."""

import re

_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_SHORTEST_PEPTIDE = 8
_SHORTEST_PROTEIN = 30  # from here on, lower case and the rare letters are allowed
_FEWEST_PEPTIDES = 5

_SHORT_PEPTIDE = re.compile(f"[{_AMINO_ACIDS}]{{4,}}")
_LETTERS_AND_GAPS = re.compile(r"[A-Za-z.*-]+")
_GAPS = str.maketrans("", "", ".*-")
_DNA = re.compile(r"[ACGTUN]{12,}")
_RARE_LETTER = re.compile(f"[^{_AMINO_ACIDS}X]")
_HELD_LETTER = re.compile(r"(.)\1\1+")  # as in "YEAHHHH"

# The consonants that can open and close a syllable in English and its neighbours.
_OPENING = "(?:S?[CKPT]?H?[LRW]?|[DFG][LRW]?|[DGW]H|[GKS]?N|S?M|SCH[LMNRW]|P[FS]|WR|V[LR]?)"
_CLOSING = (
    "(?:[LRW]?(?:[MN]?(?:[CGPST]H|SCH|CK|TCH|[CFKPS]T?|[DGTV])?|[LM]N?)"
    "|DD|FF|GG|MM|NN|PP|RR|SS|TT|S[CKMP]|G[MN]|[CG]HT|[DFGP]TH|NGTH|THM|H)S?"
)
_CONSONANTS = re.compile("[^AEIY]+")
_START, _MIDDLE, _END = map(re.compile, (_OPENING, _CLOSING + _OPENING, _CLOSING))


def is_sequence(word: str) -> bool:
    """True for "GILGFVFTL", and false for "DEFINITELY", though both spell amino acids alone."""
    if len(word) < _SHORTEST_PEPTIDE or not _LETTERS_AND_GAPS.fullmatch(word):
        return False
    letters = word.translate(_GAPS).upper()
    if _DNA.fullmatch(letters) and len(set(letters)) > 2:
        return True
    if len(letters) >= _SHORTEST_PROTEIN:
        # B, J, O, U and Z are an eighth of the letters of English, and next to none of a protein.
        is_protein = 25 * len(_RARE_LETTER.findall(letters)) < len(letters)
        return is_protein and len(set(_HELD_LETTER.sub("", letters))) > 4
    if not word.isupper() or not word.isalpha() or _RARE_LETTER.search(letters):
        return False
    letters = _HELD_LETTER.sub(r"\1", letters)
    return len(letters) >= _SHORTEST_PEPTIDE and not _can_be_pronounced(letters)


def are_peptides(words: list[str]) -> bool:
    """Several together can be told even if they are shorter, or in lower case."""
    distinct = {word.upper() for word in words}
    return (
        len(distinct) >= _FEWEST_PEPTIDES
        and all(map(_SHORT_PEPTIDE.fullmatch, distinct))
        and 2 * sum(map(_can_be_pronounced, distinct)) < len(distinct)
    )


def _can_be_pronounced(word: str) -> bool:
    word = word.removeprefix("MC").replace("X", "KS")
    return all(
        (_START if run.start() == 0 else _END if run.end() == len(word) else _MIDDLE).fullmatch(
            run[0]
        )
        for run in _CONSONANTS.finditer(word)
    )

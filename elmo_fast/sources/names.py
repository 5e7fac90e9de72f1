"""The released models, by name and by address."""

import re

_BASE = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo/"
# People's code spells the same bucket in several ways.
_ANY_BASE = re.compile(
    r"https?://(s3[-.]us-west-2\.amazonaws\.com/allennlp|allennlp\.s3([-.]us-west-2)?"
    r"\.amazonaws\.com)/models/elmo/"
)


def _standard_pair(name: str) -> tuple[str, str]:
    return f"{name}/elmo_{name}_options.json", f"{name}/elmo_{name}_weights.hdf5"


# (options, weights), as paths in the bucket
RELEASED = {
    "small": _standard_pair("2x1024_128_2048cnn_1xhighway"),
    "medium": _standard_pair("2x2048_256_2048cnn_1xhighway"),
    "original": _standard_pair("2x4096_512_2048cnn_2xhighway"),
    "5.5b": _standard_pair("2x4096_512_2048cnn_2xhighway_5.5B"),
    "pubmed": (
        "contributed/pubmed/elmo_2x4096_512_2048cnn_2xhighway_options.json",
        "contributed/pubmed/elmo_2x4096_512_2048cnn_2xhighway_weights_PubMed_only.hdf5",
    ),
    "portuguese": (
        "contributed/pt/wikipedia/options.json",
        "contributed/pt/wikipedia/elmo_pt_weights.hdf5",
    ),
    "portuguese-brwac": (
        "contributed/pt/brwac/options.json",
        "contributed/pt/brwac/elmo_pt_weights_dgx1.hdf5",
    ),
}
ENGLISH = ("small", "medium", "original", "5.5b", "pubmed")
# Where files were before the publisher moved them. Programs and mirrors still use these.
_FORMER = {
    RELEASED["portuguese"][0]: "contributed/pt/elmo_pt_options.json",
    RELEASED["portuguese"][1]: "contributed/pt/elmo_pt_weights.hdf5",
}


def path_in_bucket(url: str) -> str | None:
    base = _ANY_BASE.match(url)
    return url[base.end() :] if base else None


def released_name(source: str) -> str | None:
    """The released model that a name, or the address of its weights, stands for."""
    places = places_in_bucket(path_in_bucket(source) or "")
    found = (name for name, (_, weights) in RELEASED.items() if name == source or weights in places)
    return next(found, None)


def places_in_bucket(path: str) -> list[str]:
    """This path, and then any other that the same file has or had."""
    return [path, *(p for pair in _FORMER.items() if path in pair for p in pair if p != path)]


def place_in_cache(url: str) -> str | None:
    """Where a released model's file is kept, even after the publisher has moved the file."""
    places = places_in_bucket(path_in_bucket(url) or "")
    for name, pair in RELEASED.items():
        for path in set(pair).intersection(places):
            return f"{name}/{_FORMER.get(path, path).rpartition('/')[2]}"
    return None


def released_urls(name: str) -> tuple[str, str]:
    """The addresses of a released model's options and weights."""
    options, weights = RELEASED[name]
    return _BASE + options, _BASE + weights

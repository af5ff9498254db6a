"""Shortens demangled kernel names for the tables of `size` and `inspect`.

Instances of a template can have names that are thousands of characters long, and that differ only somewhere in the
middle. Cutting off the end would make them look alike. So we compare the names of one table word by word, and keep the
words at which they differ.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

ELLIPSIS = "..."
# `unsigned long` is one word, and a very long identifier counts as several.
_WORD = re.compile(r"(?:unsigned |long ){0,2}[\w$]{1,36}(?:::)?[ ]?|, |.", re.DOTALL)
_WORDS_OF_A_PLAIN_NAME = 4
_ADJACENT_GAPS = re.compile(r"\.\.\.(?:, \.\.\.)+")
_LAMBDA = re.compile(r"::(?:'lambda(?P<number>\d*)'|\$_(?P<unnamed>\d+))")  # LLVM's two spellings of a closure type
_QUALIFIERS = re.compile(r"(?: const| volatile| &&?)+$")
_OPENING = "<([{"
_CLOSING = ">)]}"

# A trie of names: each word leads to the words that follow it in some name.
_Trie = dict[str, "_Trie"]


def with_lambdas_named(name: str) -> str:
    """Write each lambda's type as `{lambda in FUNCTION}`, without the parameters of either.

    For example, `run<Grid::fill(int) const::'lambda0'(int)>` becomes `run<{lambda 2 in Grid::fill}>`.
    """
    while match := _LAMBDA.search(name):
        before = _QUALIFIERS.sub("", name[: match.start()])
        if before.endswith(")"):
            before = before[: _start_of_brackets(before)]
        start = _start_of_last_type(before)
        function = before[start:].removesuffix("::operator()")

        after = name[match.end() :]
        if after.startswith("<"):  # the lambda's own template parameters
            after = after[_end_of_brackets(after) :]
        if after.startswith("("):
            after = after[_end_of_brackets(after) :]
        name = f"{before[:start]}{{{_title_of_lambda(match)} in {function}}}{after}"
    return name


def _title_of_lambda(match: re.Match[str]) -> str:
    """Return `lambda` for a function's first lambda, then `lambda 2` and so on."""
    number = 1
    if match["unnamed"]:  # $_0 is the first
        number = int(match["unnamed"]) + 1
    elif match["number"]:  # 'lambda0' is the second
        number = int(match["number"]) + 2
    return "lambda" if number == 1 else f"lambda {number}"


def _start_of_brackets(text: str) -> int:
    """Return the position of the bracket that the text's last character closes."""
    depth = 0
    for position in reversed(range(len(text))):
        depth += (text[position] in _CLOSING) - (text[position] in _OPENING)
        if depth == 0:
            return position
    return 0


def _end_of_brackets(text: str) -> int:
    """Return the position after the bracket that closes the text's first character."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in _OPENING) - (character in _CLOSING)
        if depth == 0:
            return position + 1
    return len(text)


def _start_of_last_type(text: str) -> int:
    """Return where the text's last template argument or parameter starts."""
    depth = 0
    for position in reversed(range(len(text))):
        depth += (text[position] in _CLOSING) - (text[position] in _OPENING)
        if depth < 0:
            return position + 1
        if depth == 0 and text[position] == ",":
            return position + len(", ")
    return 0


def shorten_names(names: Sequence[str], width: int) -> list[str]:
    """Return the names with none longer than `width`, and with different names still different."""
    words_of = {name: _WORD.findall(name.removeprefix("void ")) for name in names}
    trie: _Trie = {}
    for words in words_of.values():
        node = trie
        for word in words:
            node = node.setdefault(word, {})
        node[""] = {}  # the end, which tells a name from a longer one that starts like it

    short_names = {}
    for name, words in words_of.items():
        short_names[name] = name if len(name) <= width else _shorten(words, _forks(words, trie), width)

    # A very narrow column has no room for every difference.
    counts = Counter(short_names.values())
    numbers: Counter[str] = Counter()
    for name, short_name in short_names.items():
        if counts[short_name] > 1 and short_name != name:
            numbers[short_name] += 1
            suffix = f" #{numbers[short_name]}"
            short_names[name] = short_name[: width - len(suffix)] + suffix
    return [short_names[name] for name in names]


def _forks(words: list[str], trie: _Trie) -> list[int]:
    """Return the positions of the words at which another name, equal up to there, goes on differently."""
    positions = []
    node = trie
    for position, word in enumerate(words):
        if len(node) > 1:
            positions.append(position)
        node = node[word]
    return positions


def _shorten(words: list[str], forks: list[int], width: int) -> str:
    """Return as many of a name's words as fit, the most telling ones first, with an ellipsis for each gap."""
    kept: set[int] = set()

    def keep_if_it_fits(position: int) -> bool:
        fits = len(_joined(words, kept | {position})) <= width
        if fits:
            kept.add(position)
        return fits

    for position in _most_telling(words, forks):
        if 0 <= position < len(words):
            keep_if_it_fits(position)
    for position in range(len(words)):  # the room that is left goes to the start of the name
        if not keep_if_it_fits(position):
            break
    if not kept:
        return words[0][: width - len(ELLIPSIS)] + ELLIPSIS
    return _joined(words, kept)


def _most_telling(words: list[str], forks: list[int]) -> Iterator[int]:
    """Yield the positions of the function's own name, of the differences, and of the words around those."""
    for position, word in enumerate(words):
        is_anonymous_namespace = words[position + 1 : position + 2] == ["anonymous "]
        if position and word in ("<", "(") and not is_anonymous_namespace:
            yield from (position - 1, position)
            break
    else:  # without arguments, the function's name is at the end
        yield from range(len(words) - _WORDS_OF_A_PLAIN_NAME, len(words))
    nearest_first = forks[::-1]  # the last difference tells the name from its closest neighbour
    yield from nearest_first
    for distance in (-1, 1, -2, 2):
        yield from (fork + distance for fork in nearest_first)


def _joined(words: list[str], kept: set[int]) -> str:
    """Join the words at the kept positions, with an ellipsis wherever some are left out."""
    text = ""
    expected = 0
    for position in sorted(kept):
        if position != expected:
            text += ELLIPSIS
        text += words[position]
        expected = position + 1
    if expected != len(words):
        text += ELLIPSIS
    return _ADJACENT_GAPS.sub(ELLIPSIS, text)

"""Distinct names for the policies or the conditions of a run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path


def distinct_names(choices: Sequence[Sequence[str]]) -> list[str]:
    """Gives each item the first of its choices that no other item needs.

    Items that nothing tells apart keep their first choice, and are numbered from the second on.
    """
    # A file's name may hold bytes that are no text, which a table cannot store.
    choices = [
        [name.encode(errors="backslashreplace").decode() for name in names] for names in choices
    ]
    names = [options[0] for options in choices]
    rivals: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        rivals.setdefault(name, []).append(position)
    for group in rivals.values():
        best = 1
        for level in range(1, max(len(choices[i]) for i in group)):
            tried = [choices[i][min(level, len(choices[i]) - 1)] for i in group]
            if len(set(tried)) > best:
                best = len(set(tried))
                for position, name in zip(group, tried, strict=True):
                    names[position] = name

    # A name that the user gave has no other choices, and is never the one to be numbered.
    counts = Counter(options[0] for options in choices if len(options) == 1)
    for position, options in enumerate(choices):
        if len(options) > 1:
            name = wanted = names[position]
            while counts[name]:
                counts[wanted] += 1
                name = f"{wanted}#{counts[wanted]}"
            counts[name] += 1
            names[position] = name
    return names


def path_names(path: Path) -> list[str]:
    """Returns ever longer ends of a file's path, without the suffix: "b/c", "a/b/c"."""
    parts = path.with_suffix("").parts[1:]
    return ["/".join(parts[-count:]) for count in range(2, len(parts) + 1)]

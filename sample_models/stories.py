"""Makes up the short stories on which the checkpoint sample is trained and run.

Each story keeps to its own names, things and places, so a model must look back to predict them.
"""

import random

_WORDS = {
    "hero": "Ada Ben Cleo Dan Eva Finn Gus Ida Jon Kim Lena Max",
    "animal": "cat dog fox goat hen owl pig frog",
    "thing": "key hat book cup bell drum lamp ring",
    "colour": "red blue green white black brown",
    "place": "barn mill pond hill shop wood yard bridge",
    "food": "bread soup cake rice fish plums",
    "weather": "cold warm wet dark bright windy",
    "day": "Monday Tuesday Friday Sunday",
}
_PLOT = (
    (
        "{hero} lived by the {place} with a little {animal}.",
        "On a {weather} {day}, {hero} took the {animal} to the {place}.",
        "Once there was a {animal} that followed {hero} to the {place}.",
    ),
    (
        "{hero} had a {colour} {thing}, and {friend} wanted to see it.",
        "{friend} gave {hero} a {colour} {thing}.",
        "{hero} and {friend} found a {colour} {thing} there.",
    ),
    (
        "Then the {animal} ran off with the {thing}.",
        "That night the {colour} {thing} was gone.",
        "But {hero} lost the {thing} on the way home.",
    ),
    (
        '"Where is my {thing}?" said {hero}.',
        '"Let us look at the {place}," said {friend}.',
        "{friend} looked for the {animal} all day.",
    ),
    (
        "The {animal} was at the {place}, asleep on the {colour} {thing}.",
        "At last {friend} saw the {thing} near the {place}.",
        "The {animal} came back with the {colour} {thing}.",
    ),
    (
        "{hero} thanked {friend}, and they ate {food}.",
        "So {hero} gave the {animal} some {food}.",
        "{friend} laughed, and {hero} made {food} for the {animal}.",
    ),
)
"""For each step of a story, the sentences that may tell it."""


def stories(count: int, seed: int) -> str:
    """So many stories, one to a line."""
    chance = random.Random(seed)
    return "".join(f"{_story(chance)}\n" for _ in range(count))


def _story(chance: random.Random) -> str:
    cast = {part: chance.choice(words.split()) for part, words in _WORDS.items()}
    cast["friend"] = chance.choice([name for name in _WORDS["hero"].split() if name != cast["hero"]])
    return " ".join(chance.choice(sentences).format(**cast) for sentences in _PLOT)

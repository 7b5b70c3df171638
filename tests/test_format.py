"""The stored format is its tags and their fields. A renamed attribute must not change it."""

import json
from collections import defaultdict

from ebglm import storage
from tests import saved

PINNED = saved.FOLDER / f"format-{storage.FORMAT_VERSION}-fields.json"


def fields_in_use():
    found = defaultdict(set)

    def note(tag, fields):
        found[tag] |= set(fields)

    for res in saved.one_of_each():
        storage.map_records(storage.flatten(res), note)
    return {tag: sorted(found[tag]) for tag in storage.CLASSES}


def test_every_record_has_exactly_its_pinned_fields():
    assert fields_in_use() == json.loads(PINNED.read_text())

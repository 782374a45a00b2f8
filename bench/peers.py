"""Imports peers, and remembers those that are missing, so that no ratio passes for more than it is."""

from functools import cache
from importlib import import_module

import pytest


class MissingPeer(pytest.skip.Exception):
    """Skips a benchmark. The closing tables then name the peer beside each ratio of the same benchmark file."""

    def __init__(self, name):
        super().__init__(f"{name} cannot be imported")
        self.name = name


@cache
def import_peer(module):
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingPeer(module.partition(".")[0]) from error

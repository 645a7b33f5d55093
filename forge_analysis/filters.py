"""Filters for a run of many tests."""

from collections.abc import Mapping

from forge_test_mcp import LONGEST_FILTER


def short_filters(filters: Mapping[str, str]) -> dict[str, str]:
    """Without those that are too long for a command line. More tests run then."""
    return {name: value for name, value in filters.items() if len(value) <= LONGEST_FILTER}

import re

OPTIONAL = re.compile(
    r"^pytestmark = pytest\.mark\.(interop|cuda_toolkit|gpu|thorough)$", re.MULTILINE
)


def pytest_collection_modifyitems(config, items):
    """Single tests may be too slow for the README's command as well."""
    if "thorough" not in config.getoption("markexpr"):
        slow = [item for item in items if item.get_closest_marker("thorough")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


def pytest_ignore_collect(collection_path, config):
    """`-m` must name the marker of a file that is slow, or cannot be imported without an extra."""
    if collection_path.suffix == ".py":
        found = OPTIONAL.search(collection_path.read_text("utf-8"))
        if found and found[1] not in config.getoption("markexpr"):
            return True
    return None

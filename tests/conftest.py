import re

OPTIONAL = re.compile(
    r"^pytestmark = pytest\.mark\.(interop|cuda_toolkit|gpu|thorough)$", re.MULTILINE
)


def pytest_ignore_collect(collection_path, config):
    """`-m` must name the marker of a file that is slow, or cannot be imported without an extra."""
    if collection_path.suffix == ".py":
        found = OPTIONAL.search(collection_path.read_text("utf-8"))
        if found and found[1] not in config.getoption("markexpr"):
            return True
    return None

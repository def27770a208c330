import re

OPTIONAL = re.compile(r"^pytestmark = pytest\.mark\.(interop|cuda_toolkit|gpu)$", re.MULTILINE)


def pytest_ignore_collect(collection_path, config):
    """A file that needs an extra cannot even be imported without it, so `-m` must name it."""
    if collection_path.suffix == ".py":
        found = OPTIONAL.search(collection_path.read_text("utf-8"))
        if found and found[1] not in config.getoption("markexpr"):
            return True
    return None

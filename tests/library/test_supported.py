from library import supported


def test_the_page_lists_what_is_registered():
    assert supported.PAGE.read_text() == supported.page(), "run tests/library/supported.py"

from tests.text.driver import driver  # noqa: F401

from tests.media.driver import media_driver  # noqa: F401

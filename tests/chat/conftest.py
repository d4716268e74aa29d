from tests.chat.replies import model_of  # noqa: F401
from tests.text.driver import driver  # noqa: F401

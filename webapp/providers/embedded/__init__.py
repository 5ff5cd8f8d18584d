"""A small model that runs on this machine's CPU and answers like any other provider.

Only `status`, `source` and `model` load in the app's process. The other modules, and the heavy
libraries they use, load in a child process.
"""

from webapp.providers.embedded.model import EmbeddedModel
from webapp.providers.embedded.status import EmbeddedModelError, Server, Status

__all__ = ["EmbeddedModel", "EmbeddedModelError", "Server", "Status"]

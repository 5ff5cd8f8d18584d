"""What `glassdesk worker` is made of: the runtime, with Celery in place of a web server."""

from collections.abc import Callable

from webapp.agentlib import configure
from webapp.agentlib.relay import Relay
from webapp.agents.registry import Registry
from webapp.config import Settings
from webapp.runtime import trials
from webapp.runtime.announcer import Announcer
from webapp.runtime.service import Runtime
from webapp.runtime.tasks import QUEUE
from webapp.storage.shared_redis import SharedRedis

# Beyond one for each turn: for test runs, and for telling further turns that they must wait.
_SPARE_THREADS = 100


class WorkerProcess:
    def __init__(self, settings: Settings) -> None:
        assert settings.redis_url
        shared = SharedRedis(settings.redis_url)
        announcer = Announcer(Relay(shared, write_only=True).send)
        announcer.root = settings.root()
        configure(settings=settings, broadcast=announcer.tool_status)
        registry = Registry(settings.agents)
        self._runtime = runtime = Runtime(settings, registry, announcer, shared, is_worker=True)
        assert runtime.tasks
        work = {"chat": runtime.workers.work, **trials.WORK}
        self._celery = runtime.tasks.worker(settings.max_turns + _SPARE_THREADS, work)

    def run(self, ready: Callable[[], object]) -> None:
        self._runtime.start()
        ready()
        self._celery.start()

    def drain(self, seconds: float) -> None:
        """Leave new work to other workers, and give running turns this long."""
        self._runtime.workers.accepting = False
        consumer = self._celery.consumer
        consumer.call_soon(consumer.cancel_task_queue, QUEUE)
        self._runtime.drain(seconds)

    def close(self) -> None:
        self._runtime.close()

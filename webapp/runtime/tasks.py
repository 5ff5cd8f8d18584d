"""Celery, which tells a worker what to look at. The work itself is in the database."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from webapp.storage.shared_redis import TIMEOUT_SECONDS, SharedRedis

QUEUE = "glassdesk"
TASK = "glassdesk.work"


class Tasks:
    def __init__(self, shared: SharedRedis) -> None:
        self._shared = shared

    @functools.cached_property
    def celery(self) -> Any:
        from celery import Celery

        app = Celery("glassdesk", set_as_current=False, fixups=[])
        app.conf.update(
            # These two are not overridden by a CELERY_BROKER_URL that is meant for another app.
            broker_read_url=self._shared.url,
            broker_write_url=self._shared.url,
            broker_transport_options={
                "socket_timeout": TIMEOUT_SECONDS,
                "socket_connect_timeout": TIMEOUT_SECONDS,
                "socket_keepalive": True,
                "max_retries": 0,
            },
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            task_default_queue=QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=1,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_redirect_stdouts=False,
        )
        return app

    def load(self) -> None:
        """So that the first message does not wait for Celery's imports."""
        self.celery.amqp.producer_pool.acquire().release()

    def send(self, kind: str, id: int) -> bool:
        """False if Redis is away. A worker's sweep finds the work all the same."""
        from kombu.exceptions import OperationalError

        def publish() -> bool:
            try:
                self.celery.send_task(TASK, (kind, id), ignore_result=True)
            except OperationalError as error:
                raise ConnectionError(error) from error
            return True

        return bool(self._shared.attempt(publish))

    def worker(self, threads: int, work: Mapping[str, Callable[[int], object]]) -> Any:
        """A Celery worker that gives each task's id to the function for its kind."""
        from celery.worker import WorkController

        def do(kind: str, id: int) -> None:
            work[kind](id)

        self.celery.task(name=TASK, shared=False)(do)
        self.celery.finalize()
        self.celery.set_default()  # Where the pool's threads look a task up.
        return WorkController(
            app=self.celery,
            pool_cls="threads",
            concurrency=threads,  # Started as they are needed.
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )

"""Watches a LiteLLM proxy. Name `prefixwatch.litellm.callback` under `callbacks` in its configuration."""

import os
import sys
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from prefixwatch.hooks import entry, litellm, runtime
from prefixwatch.hooks.faults import Contained, warn_once
from prefixwatch.hooks.labels import label_task
from prefixwatch.hooks.telling import telling_callers

_labelling = Contained("read LiteLLM's labels")
_reading_log = Contained("read a call from LiteLLM's log")


class Callback(CustomLogger):  # type: ignore[misc]
    """Labels each request. The hooks then copy the calls that LiteLLM makes for it, as the provider gets them."""

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Any, call_type: str) -> None:
        litellm.start_request()
        with _labelling:
            label_task(litellm.labels_of(user_api_key_dict, data, runtime.hash_key()))

    def log_pre_api_call(self, model: str, messages: Any, kwargs: dict[str, Any]) -> None:
        with _reading_log:
            litellm.log_request(kwargs)

    async def async_log_success_event(self, kwargs: dict[str, Any], response_obj: Any, **times: Any) -> None:
        with _reading_log:
            litellm.log_reply(kwargs, response_obj)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Any, exception: Exception, *_: Any, **__: Any
    ) -> None:
        with _reading_log:
            litellm.log_failure(exception)


def _mark_replies() -> None:
    """LiteLLM mostly loads callbacks once its application has started, which is too late for `add_middleware`."""
    if (server := sys.modules.get("litellm.proxy.proxy_server")) is None:
        return
    if server.app.middleware_stack is None:
        server.app.add_middleware(telling_callers)
    else:
        server.app.middleware_stack = telling_callers(server.app.middleware_stack)


def _start() -> Callback:
    if not os.environ.get("PREFIXWATCH_DSN"):
        warn_once("Prefixwatch is not watching this LiteLLM proxy, as PREFIXWATCH_DSN is not set.")
        return Callback()
    entry.init()
    with Contained("mark LiteLLM's replies"):
        _mark_replies()
    if os.environ.get("LITELLM_RUST", "").strip().lower() in ("1", "true", "t", "yes", "y", "on"):
        warn_once(
            "LITELLM_RUST hides calls from Prefixwatch's hooks. Those to /v1/messages are read from LiteLLM's log, "
            "which has less of a streamed reply. Any other that LiteLLM's Rust engine sends is missed."
        )
    return Callback()


callback = _start()

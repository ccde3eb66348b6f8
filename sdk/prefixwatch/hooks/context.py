"""What the calling code knows about a call that is being sent."""

import sys

from prefixwatch.hooks import langchain, openai_agents, pydantic_ai, strands
from prefixwatch.hooks.contacts import without_contact
from prefixwatch.hooks.faults import Contained
from prefixwatch.hooks.labels import Labels, given_over

_reading_framework = Contained("read an agent framework's labels")
_reading_trace = Contained("read the OpenTelemetry trace id")


def current_labels(defaults: Labels, hash_key: bytes) -> Labels:
    """A `labels` block outranks a framework, which outranks the defaults given to `init`."""
    with _reading_framework:
        # The first three speak only while their own model is being called, so they are the innermost.
        if known := pydantic_ai.current() or openai_agents.current() or strands.current() or langchain.current():
            # pydantic-ai names an unnamed agent after its variable, usually `agent`, as is a LangGraph's only node.
            agent = "" if known.agent == "agent" and defaults.agent else known.agent
            conversation = without_contact(known.conversation, hash_key)
            defaults = known._replace(agent=agent, conversation=conversation).over(defaults)
    return given_over(defaults)


def current_trace_id() -> str:
    with _reading_trace:
        if (trace := sys.modules.get("opentelemetry.trace")) is not None:
            span = trace.get_current_span().get_span_context()
            return f"{span.trace_id:032x}" if span.is_valid else ""
    return ""

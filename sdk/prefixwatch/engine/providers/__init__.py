"""What is known of providers: who serves a call, under which cache rules, and at what prices."""

from prefixwatch.engine.providers.cache_rules import (
    IN_MEMORY_TTL,
    RULES_AS_OF,
    SHORTEST_TTL,
    USUAL_MINIMUM,
    CacheRules,
    is_fallback,
    rules_for,
)
from prefixwatch.engine.providers.price_list import price_source, provider_at, provider_ids, provider_names
from prefixwatch.engine.providers.targets import Match, Rates, Target, Targets, match_catalog

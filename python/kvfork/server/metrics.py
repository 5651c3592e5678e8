"""What /metrics shows. The figures are sums over all owners."""

from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import kvfork
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork.server.tenants import Tenant

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics(Collector):
    def __init__(
        self, model: kvfork.Model, catalogue: Catalogue, tenants: Mapping[str, Tenant]
    ) -> None:
        self._model = model
        self._catalogue = catalogue
        self._tenants = tenants
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "kvfork_requests", "Requests that have ended.", ["route", "status"], registry=registry
        )
        seconds = partial(Histogram, buckets=_SECONDS, registry=registry)
        self.request_seconds = seconds(
            "kvfork_request_seconds", "From a request's arrival to its end.", ["route"]
        )
        self.waiting = Gauge(
            "kvfork_requests_waiting", "Requests that await their first token.", registry=registry
        )
        self.first_token_seconds = seconds(
            "kvfork_time_to_first_token_seconds", "From a request's arrival to its first token."
        )
        self.generated_tokens = Counter(
            "kvfork_generated_tokens", "Tokens made for clients.", registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """It may wait for a step to end, so it is not for the event loop."""
        stats = self._model.stats()
        in_progress = sum(tenant.in_progress for tenant in self._tenants.values())
        documents = sum(
            n for owner, n in self._catalogue.counts().items() if owner in self._tenants
        )
        for name, meaning, value in [
            ("computed_tokens", "Tokens that went through the layers.", stats.computed_tokens),
            ("cached_tokens", "Prompt tokens that were reused instead.", stats.cached_tokens),
        ]:
            yield CounterMetricFamily(f"kvfork_{name}", meaning, value)
        for name, meaning, value in [
            ("requests_in_progress", "Requests in the queue, waiting or running.", in_progress),
            ("documents", "Documents that can be asked.", documents),
            ("cache_bytes", "The cache's pages in use.", stats.kv_bytes),
            ("cache_held_bytes", "Those that eviction cannot free.", stats.held_kv_bytes),
            ("cache_budget_bytes", "The most it may take.", self._model.info().memory_budget),
        ]:
            yield GaugeMetricFamily(f"kvfork_{name}", meaning, value)

"""Ray Data stages that spread rows over many machines, with the bits of a single process."""

try:
    import pyarrow  # noqa: F401
    import ray  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'clusters need Ray Data ({error}); run: pip install "kvfork[ray]"'
    ) from error

from kvfork._batch.ray.cluster import connect
from kvfork._batch.ray.plan import plan_workers
from kvfork.integrations.ray._stages import ask, generate, score

__all__ = ["ask", "connect", "generate", "plan_workers", "score"]

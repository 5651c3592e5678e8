"""Ray Data stages that spread rows over many machines, with the bits of a single process."""

from kvfork._batch.ray.cluster import connect
from kvfork._batch.ray.plan import plan_workers
from kvfork.integrations.ray._stages import ask, generate, score

__all__ = ["ask", "connect", "generate", "plan_workers", "score"]

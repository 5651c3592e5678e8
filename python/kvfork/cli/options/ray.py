"""Whether to run a file's rows on Ray, and where."""

from dataclasses import dataclass

import click


@dataclass(frozen=True)
class RayOptions:
    address: str | None
    workers: int | None


def chosen_ray(ray: bool, ray_address: str | None, ray_workers: int | None) -> RayOptions | None:
    wanted = ray or ray_address is not None or ray_workers is not None
    return RayOptions(ray_address, ray_workers) if wanted else None


ray_flags = (
    click.option("--ray", is_flag=True, help="Run the rows on Ray workers, --threads cores each."),
    click.option(
        "--ray-address",
        metavar="ADDRESS",
        help="A cluster to join. By default, a local one starts.",
    ),
    click.option(
        "--ray-workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="By default, one for each machine or GPU, or as many as --threads leaves room for.",
    ),
)

"""Describe pictures over HTTP, and in a browser."""

import logging
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from .arguments import PREDICTING_EXAMPLE, add_overrides, positive

logger = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        metavar="M",
        help="cocg (the default), detailed, general, starter, a model file, or an output folder",
    )
    add("--device", help="such as cpu or cuda:1 (default: CUDA where there is one)")
    add("--photos", type=Path, metavar="DIR", help="index this folder, and search it from the page")
    add("--host", default="127.0.0.1", help="0.0.0.0 lets other machines in (default: 127.0.0.1)")
    add("--port", type=int, default=8000, metavar="N", help="0 picks a free one (default: 8000)")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="also answer to this name, as behind a reverse proxy; may be repeated, and may hold *",
    )
    for flag, default, meaning in [
        ("--queue-size", 32, "requests that may wait for the model; one more gets 503"),
        ("--max-mb", 32, "the largest upload; all together may hold --queue-size times this"),
        ("--batch-size", 4, "waiting pictures to run together"),
    ]:
        add(
            flag,
            type=positive,
            default=default,
            metavar="N",
            help=f"{meaning} (default: {default})",
        )
    add_overrides(parser, PREDICTING_EXAMPLE)


def run(args: Namespace) -> None:
    from ..deploy import require_extra

    require_extra("serve")

    from ..deploy.hosts import HostPolicy
    from ..deploy.library.key import choose_key
    from ..deploy.library.photos import Photos
    from ..deploy.library.routes import Library
    from ..deploy.server import create_server, free_port
    from ..deploy.worker import Worker, load_warm

    # Check these before the model's slow loading.
    port, hosts = free_port(args.host, args.port), HostPolicy(args.host, args.allow_host)
    photos, key = (Photos(args.photos), choose_key(hosts.is_local)) if args.photos else (None, None)
    worker = Worker(load_warm(args.model, args.device, args.opts), args.batch_size)
    library = Library(photos, worker, key) if photos else None
    name = Path(args.model or "cocg").name
    limits = {"queue_size": args.queue_size, "max_mb": args.max_mb, "hosts": hosts}
    address = {"host": args.host, "port": port}
    server = create_server(
        worker, model_name=name, library=library, **limits, **address, log_level="warning"
    )
    host = f"[{args.host}]" if ":" in args.host else args.host
    url = f"http://{host}:{port}" + (f"/#key={key}" if key else "")
    logger.info("Serving %s at %s until Ctrl-C.", name, url)
    if key:
        logger.info("Whoever has that key can see the photos in %s.", args.photos)
    with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop the server.
        server.run()

"""`mlx serve`."""

import ipaddress
import logging
import socket
from typing import Any

from mlx.base.errors import MlxError, require, require_extra
from mlx.bundle import is_bundle
from mlx.cli.given import Config, typed_keys
from mlx.display import console

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 5  # How long open requests may take to finish.


def run(config: Config) -> None:
    require_extra("serve", "fastapi", "fastapi_offline", "prometheus_client", "uvicorn")
    import uvicorn

    from mlx.serving import Limits, create_app

    limits = Limits(**{name: config[f"max_{name}"] for name in vars(Limits())})
    for name, value in vars(limits).items():
        require(value > 0, f"max_{name} must be positive")
    app = create_app(_opened(config), limits)
    host, is_v6 = str(config["host"]), ":" in str(config["host"])
    try:  # Bound here, since uvicorn would only log a failure.
        listener = socket.create_server((host, config["port"]), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise MlxError(f"cannot listen on host={host} port={config['port']}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer would wait 40 ms for its header.
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        log.warning(f"host={host} lets other machines in, and there is no authentication")
    url = f"http://{f'[{address}]' if is_v6 else address}:{port}"
    console.say(f"Serving {config['model']} on {url}; the routes are described at {url}/docs", "bold")
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)).run(
        [listener]
    )


def _opened(config: Config) -> Any:
    """A bundle's folder as it is, or else the loaded model."""
    if not is_bundle(config["model"]):
        from mlx.cli.saved import load_model

        return load_model(config)
    for key in sorted(key for key in typed_keys(config) if key.startswith(("trainer.", "trust"))):
        log.warning(f"{key} has no effect, since a bundle runs in onnxruntime on the CPU")
    return config["model"]

"""Spares the hundreds of commands that the tests run the work that libraries repeat, and the waits for the disk.

The commands that the tests run in processes of their own do without these.
"""

import pickle
from functools import cache

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from torch._export import utils as export_utils
from torch.onnx._internal.exporter._registration import ONNXRegistry


def install(patch):
    # Hydra composes everything a second time only to look for `hydra.mode`, which takes a fifth of a tiny run.
    patch.setattr("hydra._internal.hydra.Hydra.get_mode", lambda *_, **__: None)
    remember(patch, ConfigRepository, "load_config", lambda self, config_path: (searched(self), config_path))
    remember(
        patch,
        ConfigLoaderImpl,
        "_compose_config_from_defaults_list",
        lambda _, defaults, repo: (searched(repo), *((own.config_path, own.package, own.primary) for own in defaults)),
    )
    # Each export would parse the source of all of onnxscript's operators.
    patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib)))
    # And it would look up each of torch's operators again for every namespace.
    patch.setattr(export_utils, "_materialize_cpp_cia_ops", cache(export_utils._materialize_cpp_cia_ops))
    patch.setattr("os.fsync", lambda _: None)  # Only a power cut could tell.


def searched(repository):
    """A `--config-dir` counts by its absolute path, so one test's files never stand in for another's."""
    return tuple(source.full_path() for source in repository.get_sources())


def remember(patch, owner, name, key_of):
    """Each caller gets a copy of its own. Unpickling makes one several times faster than `deepcopy`."""
    original, known = getattr(owner, name), {}

    def remembering(*arguments, **named):
        if (key := key_of(*arguments, **named)) not in known:
            known[key] = pickle.dumps(original(*arguments, **named))
        return pickle.loads(known[key])

    patch.setattr(owner, name, remembering)

"""Adam for large tables of which a step uses few rows, at a cost that does not grow with the table."""

import torch
from accelerate.utils import gather, pad_across_processes
from torch import Tensor, nn

from mlx.base.distributed import process_count
from mlx.members.neural.network import Network


def use_sparse_updates(network: Network, adamw: torch.optim.Optimizer) -> set[nn.Parameter]:
    """Let the heads give sparse gradients, which `adamw` then applies row by row. Return the weights that get them."""
    tables = {weight for head in network.heads for weight in head.use_sparse_gradients()}
    if tables:
        # NCCL cannot add up sparse gradients, so they are exchanged in the step.
        names = [name for name, weight in network.named_parameters() if weight in tables]
        vars(network)["_ddp_params_and_buffers_to_ignore"] = names
        adamw.register_step_pre_hook(_update_rows)
    return tables


@torch.no_grad()
def _update_rows(adamw: torch.optim.Optimizer, *_: object) -> None:
    """As `torch.optim.SparseAdam`, with decoupled decay of the used rows. The moments are in `adamw`'s own state."""
    for group in adamw.param_groups:
        for table in (weight for weight in group["params"] if weight.grad is not None and weight.grad.is_sparse):
            (rows, gradient), table.grad = _mean_over_processes(table.grad), None
            if getattr(adamw, "found_inf", False):
                continue
            if (scale := getattr(adamw, "grad_scale", None)) is not None:
                gradient /= scale
            state, (first, second) = adamw.state[table], group["betas"]
            if not state:
                state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
            step = float(state["step"].add_(1))
            mean = state["exp_avg"].index_select(0, rows).lerp_(gradient, 1 - first)
            square = state["exp_avg_sq"].index_select(0, rows).mul_(second)
            square.addcmul_(gradient, gradient, value=1 - second)
            state["exp_avg"].index_copy_(0, rows, mean)
            state["exp_avg_sq"].index_copy_(0, rows, square)
            rate = group["lr"] * (1 - second**step) ** 0.5 / (1 - first**step)
            decayed = table.index_select(0, rows).mul_(1 - group["lr"] * group["weight_decay"])
            table.index_copy_(0, rows, decayed.addcdiv_(mean, square.sqrt_().add_(group["eps"]), value=-rate))


def _mean_over_processes(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows that any process has used, and their gradient."""
    gradient = gradient.coalesce()
    if process_count() > 1:
        rows = gather(pad_across_processes(gradient.indices()[0], pad_index=-1))
        values = gather(pad_across_processes(gradient.values()))[rows >= 0] / process_count()
        indices = rows[rows >= 0][None]
        gradient = torch.sparse_coo_tensor(indices, values, gradient.shape, check_invariants=False).coalesce()
    return gradient.indices()[0], gradient.values()

"""The guard against collapse.

Given time, a network memorises which rows are labeled, the label frequencies drift to 1 and the whole pile becomes
garbage. The likelihood of held-out outcomes shows when that begins, with no need for true classes. The best network
up to then becomes the teacher, and the rest of training imitates it.
"""

import math
from typing import Any

from torch import nn

from pu_lightning.model.network import Network

MIN_PATIENCE = 100  # In steps.
_CONVINCING_MISSES = 3  # Checks in a row without a new best. With few held-out labels, one or two are noise.
_CONVINCING_GAIN = 1.0  # In nats, over all held-out rows.


class BestSoFar(nn.Module):
    """A copy of the network with the lowest held-out loss, and the verdict on when to stop waiting for a better."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network.frozen_copy()
        self.loss = math.inf
        self.step = self.checked_at = self.misses = 0
        self.last_loss = math.inf
        self.is_falling = True
        self.teaches_since: int | None = None

    def consider(self, candidate: Network, loss: float, rows: float, step: int, always: bool = False) -> None:
        """`loss` is a mean over `rows`. Where nothing can collapse, the latest state is `always` the one to keep."""
        self.is_falling, self.last_loss, self.checked_at = loss < self.last_loss, loss, step
        # On a plateau some check will be the lowest by luck, and by then the network has memorised more.
        margin = _CONVINCING_GAIN / rows if self.misses >= _CONVINCING_MISSES else 0
        self.misses += 1
        if always or loss < self.loss - margin:
            self.network.load_state_dict(candidate.state_dict())
            self.loss, self.step, self.misses = loss, step, 0

    def is_overdue(self, step: int, max_steps: int) -> bool:
        """Whether the held-out loss has stopped improving, with steps left in which to imitate the best.

        A loss that is falling again, as after the spike of a rough start, gets its chance to reach a new best.
        """
        patience = max(MIN_PATIENCE, max_steps // 8)
        has_stalled = step - self.step >= patience and self.misses >= _CONVINCING_MISSES and not self.is_falling
        return has_stalled and max_steps - step >= patience

    def get_extra_state(self) -> dict[str, Any]:
        names = ("loss", "step", "checked_at", "misses", "last_loss", "teaches_since")
        return {name: getattr(self, name) for name in names}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def upgrade_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """A module's `state_dict`, in which the best network was called the teacher from the start."""
    upgraded = {key.replace("teacher.classifier.", "best.network.", 1): value for key, value in state.items()}
    old = upgraded.pop("teacher._extra_state")
    kept = {name: old[name] for name in ("step", "checked_at", "misses", "last_loss")}
    upgraded["best._extra_state"] = kept | {"loss": old["metrics"]["held_out/loss"], "teaches_since": old["fixed_at"]}
    return upgraded

"""What the engine knows of a segment that holds a slot."""

import math
from dataclasses import dataclass

from streamtts.device.engine.messages import Request


@dataclass(eq=False, slots=True)
class Sequence:
    request: Request
    slot: int
    prompt_length: int
    # Positions and steps that have been launched, which may be one step ahead of what has been resolved.
    fed: int
    steps: int = 0
    in_flight: int = 0
    over: bool = False
    admitted_at_s: float = 0.0
    step_limit: int = 0
    # When its listener will have heard all that it has made. A background segment has no listener, and so sorts last.
    dry_at_s: float = math.inf
    # What a step adds to that. Nothing until it has sounded, since how many steps go to the codec's delay and to
    # silence is not known before.
    step_gain_s: float = 0.0

    def update_step_limit(self) -> None:
        """Each step after the first takes an id of live text. While that is growing, the next may not have come."""
        prompt, max_steps = self.request.prompt, self.request.max_steps
        self.step_limit = min(max_steps, 1 + len(prompt.live_ids)) if prompt.layout == "growing" else max_steps

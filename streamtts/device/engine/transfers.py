"""What crosses between host and device in a step. Each is one array, for one copy; these name its parts.

The parts are views, of a NumPy array on the host or of a tensor on the device.
"""

from typing import Any, NamedTuple


class TokenFields(NamedTuple):
    """The backbone's input: int32 [fields, tokens]."""

    slot: Any
    position: Any
    source: Any  # the row of the runner's inputs that holds the token's embedding
    text: Any  # see `LanguageModel.forward`


class RowFields(NamedTuple):
    """The head's input: float32 [fields + draws, rows]."""

    slot: Any
    step: Any
    token: Any  # the place in the flat batch of the row's last token
    temperature: Any
    top_k: Any
    top_p: Any
    fixed_length: Any
    text_steps: Any
    uniform: Any  # [draws, rows]

    @classmethod
    def of(cls, packed: Any) -> "RowFields":
        return cls._make([*packed[:ROW_SCALARS], packed[ROW_SCALARS:]])


class OutputFields(NamedTuple):
    """The head's output: float32 [rows, fields + heads + frame]."""

    valid: Any
    done: Any
    attended: Any  # [rows, heads]: see `Probe`
    frame: Any  # [rows, values]

    @classmethod
    def of(cls, packed: Any, heads: int) -> "OutputFields":
        rest = packed[:, OUTPUT_SCALARS:]
        return cls._make([*packed.T[:OUTPUT_SCALARS], rest[:, :heads], rest[:, heads:]])


ROW_SCALARS, OUTPUT_SCALARS = len(RowFields._fields) - 1, len(OutputFields._fields) - 2

"""What a load did, in a few lines."""

import re
from dataclasses import dataclass, field
from typing import Any


@dataclass
class LoadReport:
    """A backbone keeps its latest as `load_report`.

    Attributes:
        filled: the share of the backbone's values that came from the checkpoint.
        adapted: what was resampled or recombined to fit.
        new: the backbone's tensors that such a checkpoint is not expected to hold.
        unused: the checkpoint's tensors that the backbone is not expected to use.
        assumed: the arguments that `from_pretrained` could only take from what is usual.
        warnings: what may make the backbone compute something else than its source did.
    """

    source: str
    layout: str
    architecture: str
    filled: float = 1.0
    adapted: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    assumed: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        share = "100%" if self.filled == 1 else f"{min(self.filled, 0.9999):.2%}"
        lines = {
            "adapted": "; ".join(dict.fromkeys(self.adapted)),
            "new, as expected": summarise(self.new),
            "not needed": summarise(self.unused),
            "assumed": ", ".join(f"{name}={value}" for name, value in self.assumed.items()),
            "WARNING": "; ".join(self.warnings),
        }
        return "\n  ".join(
            [
                f"Loaded {self.architecture} from {self.source}",
                f"{self.layout} layout, {share} of the parameters filled",
                *(f"{title}: {text}" for title, text in lines.items() if text),
            ]
        )


def summarise(names: list[str], limit: int = 6) -> str:
    """Tensor names in the most detail that fits: themselves, their kinds, or the model's parts."""
    if len(names) <= 3:
        return ", ".join(names)
    kinds = [re.sub(r"\.\d+\.", ".*.", re.sub(r"\.(weight|bias)$", "", name)) for name in names]
    if len(set(kinds)) > limit:
        kinds = [re.sub(r"(\.\d+)?\..*", r"\1", name, count=1) for name in names]
    shown = list(dict.fromkeys(kinds))
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return f"{', '.join(shown[:limit])}{rest} ({len(names)} tensors)"

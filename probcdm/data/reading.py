"""An account of how a file was read, for a person to check."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from probcdm.data.labels import listed


@dataclass(frozen=True)
class Reading:
    """What a reader made of its source. It prints as a few lines.

    Attributes
    ----------
    source, form : str
        The file, and its format with any separator and encoding.
    layout : str
        Such as "a row for each student".
    roles : dict
        For each role, the columns that have it. Every column has one role.
    skipped : tuple of str
        The rows that hold something other than data.
    numbered : bool
        Whether the items had no labels, and were numbered.
    """

    source: str
    form: str
    layout: str
    roles: dict[str, list[str]] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()
    numbered: bool = False

    def with_roles(self, roles: dict[str, list[str]]) -> Reading:
        """With these roles for columns that had none."""
        taken = {name for names in roles.values() for name in names}
        kept = {role: [name for name in names if name not in taken] for role, names in self.roles.items()}
        return replace(self, roles={role: names for role, names in (kept | roles).items() if names})

    def lines(self) -> list[str]:
        """The source, then a line for each role."""
        lines = [f"{self.source}: {'; '.join(filter(None, [self.form, self.layout]))}"]
        for role, names in self.roles.items():
            lines.append(f"{role}: {listed(names, 6 if role in ('items', 'attributes') else 30)}")
        return lines + [f"not data: {rows}" for rows in self.skipped]

    def __str__(self) -> str:
        return "\n  ".join(self.lines())

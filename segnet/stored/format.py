"""The format of model.json and of checkpoints, and its migrations.

Field names of `Stored` types are keys in users' files. To change one, or what it means, raise
`FORMAT`, add a migration, and run `scripts/make-fixtures`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from segnet.errors import UserError

Fields = dict[str, Any]
Kind = Literal["model", "checkpoint"]
Migration = Callable[[Kind, Fields], Fields]

FORMAT = 1
MIGRATIONS: dict[int, Migration] = {}  # By the format that each takes to the next one.


class Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        protected_namespaces=(),
        validate_by_name=True,
        serialize_by_alias=True,
    )


def upgrade(kind: Kind, fields: Fields, path: Path) -> Fields:
    """The JSON of any released format, in the present one."""
    found = fields["format"]
    if found > FORMAT:
        raise UserError(
            f"{path} has format {found}, and this segnet reads formats up to {FORMAT}",
            remedy="install a newer segnet.",
        )
    for older in range(found, FORMAT):
        fields = MIGRATIONS[older](kind, fields) | {"format": older + 1}
    return fields

"""The format of model.json and of checkpoints, and its migrations.

Field names of `Stored` types are keys in users' files. To change one, or what it means, add
a migration, which raises `FORMAT`, and run `scripts/make-fixtures`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from segnet.errors import UserError
from segnet.stored.migrations import Fields, Kind, from_format_1

Migration = Callable[[Kind, Fields], Fields]

MIGRATIONS: Sequence[Migration] = (from_format_1,)  # The first is from format 1, and so on.
FORMAT = len(MIGRATIONS) + 1


class Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        protected_namespaces=(),
        validate_by_name=True,
        serialize_by_alias=True,
    )


def upgrade(
    kind: Kind, fields: Fields, path: Path, migrations: Sequence[Migration] = MIGRATIONS
) -> Fields:
    """The JSON of any released format, in the present one."""
    found, present = fields["format"], len(migrations) + 1
    if found < 1:
        raise ValueError(f"there is no format {found}")
    if found > present:
        raise UserError(
            f"{path} has format {found}, and this segnet reads formats up to {present}",
            remedy="install a newer segnet.",
        )
    for older in range(found, present):
        fields = migrations[older - 1](kind, fields) | {"format": older + 1}
    return fields

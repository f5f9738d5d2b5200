"""The manifest of a folder of masks: from what segnet made each, and what it wrote.

Unknown keys are passed over, so that a folder stays usable whichever version wrote to it last.
"""

from pydantic import BaseModel, ConfigDict, Field


class ScanIdentity(BaseModel):
    """Checksums alone, since masks are handed on and a path can name a patient."""

    place: str
    content: str

    def is_version_of(self, other: "ScanIdentity") -> bool:
        """A scan may be changed, or moved. If it is both, it is another scan."""
        return self.place == other.place or self.content == other.content


class MaskRecord(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    case: str
    scan: ScanIdentity = Field(validation_alias="source", serialization_alias="source")
    # A checksum of the models and their settings.
    settings: str = Field(validation_alias="recipe", serialization_alias="recipe")
    weights: list[str] = []  # The checksum of each model's.
    trained_on: bool  # Whether the scan's voxels were in training.
    # They are said again when the mask is kept.
    warnings: list[str] = Field(validation_alias="doubts", serialization_alias="doubts")
    voxel_ml: float | None = None
    voxels: dict[str, int] = {}  # By class.
    files: dict[str, str] = {}  # Their checksums, by name.


class Manifest(BaseModel):
    masks: dict[str, MaskRecord] = {}
    table: str = ""  # The checksum of the table of volumes.

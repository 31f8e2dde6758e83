"""The JSON bodies of the page's requests."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from midface.report.crops import FaceId


class Message(BaseModel):
    """A request with no arguments, and the base class of the others."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class TabMessage(Message):
    """Identifies the browser tab that sends it."""

    tab_id: Annotated[str, Field(max_length=64)]


class FaceMessage(Message):
    """Names a face. `face_index` is 0 in a dataset without `all_faces`."""

    image_id: str
    face_index: int

    @property
    def face(self) -> FaceId:
        """The face's `(image_id, face_index)`."""
        return self.image_id, self.face_index


class FaceLabel(FaceMessage):
    """A face and its answer. A `label` of None is a skip."""

    label: bool | str | None


class LabelChanges(Message):
    """The answers to write, and the faces whose answers are deleted."""

    added: list[FaceLabel] = []
    removed: list[FaceMessage] = []


class InsightsQuery(Message):
    """Selects the class of a categorical attribute. It is None for a yes/no attribute."""

    class_name: str | None = None

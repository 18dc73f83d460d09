"""What the engine sends back."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pandas as pd

from . import errors

if TYPE_CHECKING:
    from ._data import Index
    from ._native import Reply


class Answer:
    """Its warnings are given as it is made."""

    def __init__(self, reply: Reply) -> None:
        text, self.frames, self.model = reply
        self.json: dict[str, Any] = json.loads(text)
        errors._warn(self.json["warnings"])
        self.json["warnings"] = [own["message"] for own in self.json["warnings"]]

    def frame(self, name: str, index: Index | None = None) -> pd.DataFrame:
        return pd.DataFrame(dict(self.frames[name]), index=index, copy=False)

    def by_term(self, name: str) -> pd.DataFrame:
        return self.frame(name).set_index("term").rename_axis(None)

    def index(self, of_data: Index | None) -> Index:
        """That of the rows it has values for: the data's own, a file's IDs, or else their places."""
        (_, places), *ids = self.frames["rows"]
        if ids:
            return pd.DataFrame(dict(ids)).set_index([name for name, _ in ids]).index
        rows = pd.Index(places).astype(int)
        return rows if of_data is None else of_data[rows]

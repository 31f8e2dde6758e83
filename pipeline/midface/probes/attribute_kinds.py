"""The kinds of attribute: yes or no, one of several classes, or a number."""

from typing import Literal

AttributeKind = Literal["binary", "categorical", "numeric"]

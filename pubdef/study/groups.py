"""The kinds of source, by how they were trained."""

from typing import Literal, get_args

Group = Literal["normal", "linf", "l2", "corruption", "pubdef"]
GROUPS: tuple[Group, ...] = get_args(Group)[:4]
"""The paper's. The last holds published defenses of its kind, which the paper had no need of."""

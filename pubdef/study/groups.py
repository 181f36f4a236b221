"""The kinds of source, by how they were trained."""

from typing import Literal, get_args

Group = Literal["normal", "linf", "l2", "corruption", "pubdef"]
GROUPS: tuple[Group, ...] = get_args(Group)[:4]
"""The paper's four groups. The fifth, `pubdef`, is for published PubDef models that serve as sources."""

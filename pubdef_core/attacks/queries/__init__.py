"""ℓ∞ attacks that see only a model's answers, within a budget of queries per image (PubDef §7.2)."""

from pubdef_core.attacks.queries.geoda import geoda
from pubdef_core.attacks.queries.hop_skip_jump import hop_skip_jump
from pubdef_core.attacks.queries.oracle import Oracle, QueryResult
from pubdef_core.attacks.queries.square import square

__all__ = ["Oracle", "QueryResult", "geoda", "hop_skip_jump", "square"]

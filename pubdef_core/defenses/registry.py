"""The name of each built-in method, and its loss."""

from pubdef_core.defenses.adversarial import Adversarial, EnsembleAdversarial
from pubdef_core.defenses.dverge import Dverge
from pubdef_core.defenses.method import Corruption, Method, Retrained
from pubdef_core.defenses.pubdef import PubDef, PubDefAdversarial
from pubdef_core.defenses.trs import Trs

LOSSES: dict[str, type[Method]] = {
    "standard": Method,
    "undefended": Method,
    "corruption": Corruption,
    "adversarial": Adversarial,
    "pubdef": PubDef,
    "pubdef-hardened": PubDef,
    "pubdef-at": PubDefAdversarial,
    "trs": Trs,
    "trs-at": Trs,
    "frozen-trs": Trs,
    "dverge": Dverge,
    "dverge-at": Dverge,
    "ensemble-at": EnsembleAdversarial,
    "ensemble-adtrain": Retrained,
}

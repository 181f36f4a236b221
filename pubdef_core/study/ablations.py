from pubdef_core.study.base import Section


class Ablations(Section):
    pass


class Queries(Section):
    pass

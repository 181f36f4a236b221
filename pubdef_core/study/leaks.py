from pubdef_core.study.base import Section


class Leaks(Section):
    pass

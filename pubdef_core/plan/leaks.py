from pubdef_core.plan.builder import Plan


def add_leak_targets(plan: Plan) -> None:
    pass

from pubdef_core.plan.builder import Plan


def add_paper_targets(plan: Plan) -> None:
    pass

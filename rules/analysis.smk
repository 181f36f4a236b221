from pubdef_core.plan.paper import TARGETS as PAPER_TARGETS


# queries/<defense>/<attack>: an attack that sees only the defense's answers.
use rule job as query with:
    wildcard_constraints:
        artifact=RUN.pattern("query"),


# paper/<name>: the tables and figures of one result of the paper.
use rule job as paper_result with:
    wildcard_constraints:
        artifact=RUN.pattern("paper_result"),


# table_1, figure_2 and the rest, and `paper` for all that the study can make.
for paper_target in (*PAPER_TARGETS, "paper"):

    rule:
        name:
            paper_target
        input:
            target(paper_target),

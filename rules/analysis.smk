# queries/<defense>/<attack>: an attack that sees only the defense's answers.
use rule job as query with:
    wildcard_constraints:
        artifact=RUN.pattern("query"),

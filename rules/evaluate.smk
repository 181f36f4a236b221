# predictions/<split>/<defense>.zarr: one model's answer to every image of every cell.
use rule job as score with:
    wildcard_constraints:
        artifact=RUN.pattern("score"),

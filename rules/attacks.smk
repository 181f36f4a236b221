# attacks/<split>/<source>/<attack>.zarr, or one shard of it.
use rule job as attack with:
    wildcard_constraints:
        artifact=RUN.pattern("attack"),


# A large attack's store, from its shards.
use rule job as merge_shards with:
    wildcard_constraints:
        artifact=RUN.pattern("merge_shards"),

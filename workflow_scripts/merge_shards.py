from pubdef_core.running.job import run

run("pubdef_core.data.writer:merge_shards")

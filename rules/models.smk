# models/<source>: a ready-made model, stored so that no later job needs the network.
use rule job as fetch_model with:
    wildcard_constraints:
        artifact=RUN.pattern("fetch_model"),
    localrule: True


# checks/<model>: its clean accuracy. A model that is far off stops the run.
use rule job as check_model with:
    wildcard_constraints:
        artifact=RUN.pattern("check_model"),


# An ensemble, a pool or a leaked member, made of saved models.
use rule job as assemble with:
    wildcard_constraints:
        artifact=RUN.pattern("assemble"),

# defenses/<defense>, a member or a candidate of one, or a source that is trained here.
use rule job as train with:
    wildcard_constraints:
        artifact=RUN.pattern("train"),


# The attacker's best response on validation images, with the training attacks that it calls for.
use rule job as respond with:
    wildcard_constraints:
        artifact=RUN.pattern("respond"),


# The defender's answer to that response.
use rule job as retrain with:
    wildcard_constraints:
        artifact=RUN.pattern("retrain"),


# The best of several candidates on validation images.
use rule job as choose with:
    wildcard_constraints:
        artifact=RUN.pattern("choose"),

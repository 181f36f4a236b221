from pubdef_core.plan.leaks import TARGETS as LEAK_TARGETS


# paper/zhou_<norm>_<aim>: one of Zhou et al.'s Tables 3 to 14.
use rule job as leak_table with:
    wildcard_constraints:
        artifact=RUN.pattern("leak_table"),


# paper/zhou_noise: their Table 2.
use rule job as leak_noise with:
    wildcard_constraints:
        artifact=RUN.pattern("leak_noise"),


# paper/zhou_spread: their Figure 13.
use rule job as leak_spread with:
    wildcard_constraints:
        artifact=RUN.pattern("leak_spread"),


# paper/zhou_ensembles: their Figures 14 to 17.
use rule job as leak_ensembles with:
    wildcard_constraints:
        artifact=RUN.pattern("leak_ensembles"),


for leak_target in LEAK_TARGETS:

    rule:
        name:
            leak_target
        input:
            target(leak_target),

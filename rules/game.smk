# tables/game over the study's defenses, and tables/simple_game over those under `game:`.
use rule job as solve_game with:
    output:
        report("{artifact}.json", category="Games"),
        report("{artifact}.csv", category="Games"),
        multiext("{artifact}", ".md", ".tex"),
    wildcard_constraints:
        artifact=RUN.pattern("solve_game"),

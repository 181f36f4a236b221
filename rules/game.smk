def game(wildcards):
    if wildcards.game == "game":
        return Game(RESULTS.predictions, transfer_only=True)
    return Game(RESULTS.game_defenders, transfer_only=False)


use rule score_defense as score_game_defender with:
    input:
        model=OUT / "game/{source}/{attack}",
        images=OUT / "data/test.zarr",
        attacks=files(scoring, "cells"),
        checks=files(scoring, "checks"),
    output:
        directory(OUT / "predictions/game/{source}/{attack}.zarr"),
    log:
        OUT / "logs/predictions/game/{source}/{attack}.zarr.log",
    benchmark:
        OUT / "benchmarks/predictions/game/{source}/{attack}.zarr.tsv"


rule solve_game:
    """`game` is over the study's defenses, and `simple_game` over the defenders of the strategies under `game:`."""
    input:
        scores=files(game, "predictions"),
    output:
        report(OUT / "tables/{game}.json", category="Games"),
        report(OUT / "tables/{game}.csv", category="Games"),
        OUT / "tables/{game}.md",
        OUT / "tables/{game}.tex",
    log:
        OUT / "logs/tables/{game}.log",
    benchmark:
        OUT / "benchmarks/tables/{game}.tsv"
    wildcard_constraints:
        game=either(RESULTS.games),
    threads: cores(game)
    resources:
        **needs(game),
    params:
        predictions=setting(game, "predictions"),
        transfer_only=setting(game, "transfer_only"),
        study=study_digest,
        revision=1,
        job=job("tables/{game}"),
    shell:
        script("solve_game")

# The paper's attacker of cifar10-small, with no race: all 110 cells run on every test image.
extends: cifar10-small
title: The paper's attacks on CIFAR-10, with no race
search: all
escalate: false
attacks: [pgd, mpgd, pregradient, di, ti, admix, na, ni-si-ti-dim, ni-admix-ti-dim, apgd-ce, apgd-dlr]
sources: {copy: null}

# The demo, with the audit's stronger attacker against every defense.
extends: demo
escalate: true
twins: [adversarial, pubdef-hardened, pubdef-at]

site_name: PubDef
theme: readthedocs
exclude_docs: "*.py"
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - Walk-throughs: [audit.md, reproduce.md, extend.md, core.md]
  - Reference:
      [study.md, keys.md, data.md, models.md, attacks.md, defenses.md, running.md, results.md, stores.md,
       papers.md]
  - Measurements: [findings.md, speed.md]
  - architecture.md

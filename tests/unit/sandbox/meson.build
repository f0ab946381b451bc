unit_tests += [
  ['sandbox-checkpoint-image', files('checkpoint_image.c'), sandbox_dep],
  ['sandbox-agent', files('agent.c'), sandbox_dep],
  ['sandbox-audit', files('audit.c'), sandbox_dep],
  ['sandbox-formats', files('formats.c'), sandbox_dep],
  ['sandbox-overlay', files('overlay.c'), sandbox_dep],
  ['sandbox-quota', files('quota.c'), sandbox_dep],
  ['sandbox-sizing', files('sizing.c'), sandbox_dep],
]

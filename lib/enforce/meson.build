enforce_uses = [mounts_dep, resources_dep, settings_dep]
enforce_dep = declare_dependency(
  link_with: static_library(
    'enforce',
    'audit.c',
    'enforcer.c',
    'refusals.c',
    'restrict.c',
    'trust.c',
    dependencies: enforce_uses,
  ),
  dependencies: enforce_uses,
)

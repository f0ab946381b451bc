guest_uses = [protocol_dep, ttrpc_dep]
guest_dep = declare_dependency(
  link_with: static_library(
    'guest',
    'client.c',
    'clock_model.c',
    'clock_sync.c',
    'stats.c',
    dependencies: guest_uses,
  ),
  dependencies: guest_uses,
)

sandbox_proto = custom_target(
  input: 'record.proto',
  output: ['record.pb-c.c', 'record.pb-c.h'],
  command: protoc,
)
saved_proto = custom_target(
  input: 'saved.proto',
  output: ['saved.pb-c.c', 'saved.pb-c.h'],
  command: protoc,
)

sandbox_uses = [checkpoint_dep, copy_dep, enforce_dep, network_dep]
sandbox_dep = declare_dependency(
  sources: [sandbox_proto[1], saved_proto[1]],
  link_with: static_library(
    'sandbox',
    'annex.c',
    'checkpoint.c',
    'container.c',
    'create.c',
    'disk.c',
    'exec.c',
    'gate_key.c',
    'guest.c',
    'hub.c',
    'journal.c',
    'kept_modules.c',
    'kernel_limits.c',
    'lower.c',
    'mate.c',
    'process.c',
    'record.c',
    'revive.c',
    'sandbox.c',
    'save.c',
    'status.c',
    'steps.c',
    'streams.c',
    'timeout.c',
    'translate.c',
    'uts.c',
    'writeback.c',
    sandbox_proto,
    saved_proto,
    dependencies: sandbox_uses,
  ),
  dependencies: sandbox_uses,
)

sandbox_proto = custom_target(
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: protoc,
)

sandbox_uses = [checkpoint_dep, enforce_dep, network_dep]
sandbox_dep = declare_dependency(
  sources: sandbox_proto[1],
  link_with: static_library(
    'sandbox',
    'checkpoint.c',
    'container.c',
    'create.c',
    'guest.c',
    'hooks.c',
    'process.c',
    'sandbox.c',
    'standin.c',
    'standin_main.c',
    'standin_output.c',
    'state.c',
    'streams.c',
    'supervisor.c',
    'supervisor_service.c',
    'translate.c',
    'uts.c',
    'writeback.c',
    sandbox_proto,
    dependencies: sandbox_uses,
  ),
  dependencies: sandbox_uses,
)

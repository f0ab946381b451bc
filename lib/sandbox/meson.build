sandbox_headers = []
sandbox_protos = []
foreach name : ['checkpoint', 'settings', 'state', 'supervisor']
  proto = custom_target(
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: protoc,
  )
  sandbox_protos += proto
  sandbox_headers += proto[1]
endforeach

sandbox_uses = [cgroup_dep, jail_dep, net_dep, policy_dep, rpc_dep, vm_dep]
sandbox_dep = declare_dependency(
  sources: sandbox_headers,
  link_with: static_library(
    'sandbox',
    'audit.c',
    'checkpoint.c',
    'checkpoint_image.c',
    'confine.c',
    'container.c',
    'cover.c',
    'create.c',
    'guest.c',
    'hooks.c',
    'mount_flags.c',
    'memory.c',
    'namespace.c',
    'net_gate.c',
    'net_ingress.c',
    'net_mirror.c',
    'net_services.c',
    'network.c',
    'overlay.c',
    'pod_volume.c',
    'process.c',
    'quota.c',
    'resources.c',
    'sandbox.c',
    'settings.c',
    'share.c',
    'share_check.c',
    'sizing.c',
    'source.c',
    'standin.c',
    'standin_main.c',
    'standin_output.c',
    'state.c',
    'stats.c',
    'streams.c',
    'supervisor.c',
    'supervisor_service.c',
    'translate.c',
    'tree.c',
    'uts.c',
    'warden.c',
    'writeback.c',
    sandbox_protos,
    dependencies: sandbox_uses,
  ),
  dependencies: sandbox_uses,
)

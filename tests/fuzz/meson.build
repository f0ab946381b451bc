# One libFuzzer target for each parser of untrusted bytes: [name, sources, dependencies].
# Its seeds are the files in corpus/NAME, and its dictionary is NAME.dict; both are optional.
no_network = declare_dependency(
  link_args: '-Wl,--wrap=getaddrinfo,--wrap=freeaddrinfo,--wrap=res_query,--wrap=net_dial,--wrap=gate_send,--wrap=bh_thread_start',
)
no_vm = declare_dependency(link_args: '-Wl,--wrap=vm_write_back_status,--wrap=resources_relieve')
no_diff = declare_dependency(link_args: '-Wl,--wrap=confined_run')
no_sockets = declare_dependency(
  link_args: '-Wl,--wrap=socket,--wrap=net_open_bound,--wrap=net_listen,--wrap=net_services_listen,--wrap=agent_add_socket',
)
no_threads = declare_dependency(link_args: '-Wl,--wrap=bh_thread_start')
fuzz_targets = [
  ['agent', files('agent.c'), [shim_dep, no_vm]],
  ['blk', files('blk.c'), virtio_dep],
  ['channel', files('channel.c'), [network_dep, no_sockets]],
  ['config', files('config.c'), sandbox_dep],
  ['copy', files('copy.c'), copy_dep],
  ['dns', files('dns.c'), gate_dep],
  ['flows', files('flows.c'), net_dep],
  ['front', files('front.c', '../unit/front/stage.c'), front_dep],
  ['fuse', files('fuse.c', '../unit/fs/kernel.c'), [fs_dep, jail_dep]],
  ['gate', files('gate.c'), [gate_dep, no_network]],
  ['git', files('git.c'), review_dep],
  ['held', files('held.c'), [review_dep, no_diff]],
  ['http', files('http.c'), gate_dep],
  ['http2', files('http2.c'), gate_dep],
  ['journal', files('journal.c', '../unit/undo/workspace.c'), [undo_dep, no_diff]],
  ['layer', files('layer.c'), disk_dep],
  ['mcp', files('mcp.c', '../unit/front/stage.c'), [front_dep, no_threads]],
  ['mmio', files('mmio.c'), virtio_dep],
  ['nic', files('nic.c'), virtio_dep],
  ['packet', files('packet.c'), net_dep],
  ['policy', files('policy.c'), policy_dep],
  ['proxy', files('proxy.c'), gate_dep],
  ['peer', files('peer.c'), [front_dep, serve_dep]],
  ['refusals', files('refusals.c'), enforce_dep],
  ['relay', files('relay.c'), relay_dep],
  ['serve', files('serve.c'), serve_dep],
  ['snapshot', files('snapshot.c'), [vm_dep, vmm_snapshot_dep]],
  ['tls', files('tls.c'), gate_dep],
  ['ttrpc', files('ttrpc.c'), [protocol_dep, ttrpc_dep]],
  ['unpack', files('unpack.c'), unpack_dep],
  ['vhost-user', files('vhost_user.c'), virtio_dep],
  ['virtqueue', files('virtqueue.c'), virtio_dep],
  ['vsock', files('vsock.c'), virtio_dep],
]

fuzzing = cc.get_id() == 'clang' and get_option('b_sanitize') != 'none'
foreach target : fuzz_targets
  # Other builds have the sources as a library, which tells clang-tidy how to read them.
  build_target(
    'fuzz-' + target[0],
    target[1],
    target_type: fuzzing ? 'executable' : 'static_library',
    dependencies: target[2],
    include_directories: '..',
    link_args: fuzzing ? '-fsanitize=fuzzer' : [],
    build_by_default: false,
  )
endforeach

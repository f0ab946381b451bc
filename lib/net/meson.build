net_dep = declare_dependency(
  link_with: static_library(
    'net',
    'endpoint.c',
    'entry.c',
    'flows.c',
    'link.c',
    'listeners.c',
    'netlink.c',
    'packet.c',
    'publication.c',
    'redirect.c',
    'sysctl.c',
    'tcp_table.c',
    dependencies: [protocol_dep, libmnl],
  ),
  dependencies: [protocol_dep, libmnl.partial_dependency(compile_args: true)],
)

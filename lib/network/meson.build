network_uses = [jail_dep, policy_dep, relay_dep, vm_dep]
network_dep = declare_dependency(
  link_with: static_library(
    'network',
    'bridges.c',
    'datagrams.c',
    'fifo.c',
    'firewall.c',
    'gate.c',
    'ingress.c',
    'mirror.c',
    'network.c',
    'services.c',
    'upcalls.c',
    'worker.c',
    dependencies: network_uses,
  ),
  dependencies: network_uses,
)

relay_dep = declare_dependency(
  link_with: static_library(
    'relay',
    'channel.c',
    'conduit.c',
    'link.c',
    'relay.c',
    'socket.c',
    'stream.c',
    dependencies: net_dep,
  ),
  dependencies: net_dep,
)

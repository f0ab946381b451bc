policy_proto = custom_target(
  input: 'policy.proto',
  output: ['policy.pb-c.c', 'policy.pb-c.h'],
  command: protoc,
)

policy_dep = declare_dependency(
  sources: policy_proto[1],
  link_with: static_library(
    'policy',
    'address.c',
    'defaults.c',
    'egress.c',
    'file.c',
    'git.c',
    'headers.c',
    'pattern.c',
    'policy.c',
    'rule.c',
    'set.c',
    'tree.c',
    policy_proto,
    dependencies: oci_dep,
  ),
  dependencies: oci_dep,
)

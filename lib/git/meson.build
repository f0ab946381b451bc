ledger_proto = custom_target(
  input: 'ledger.proto',
  output: ['ledger.pb-c.c', 'ledger.pb-c.h'],
  command: protoc,
)

git_uses = [confined_dep, jail_dep, dependency('libcrypto', version: '>= 3.0')]
git_dep = declare_dependency(
  sources: ledger_proto[1],
  link_with: static_library(
    'git',
    'config.c',
    'format.c',
    'harmless.c',
    'history.c',
    'jailed.c',
    'objects.c',
    'scripts.c',
    ledger_proto,
    dependencies: git_uses,
  ),
  dependencies: git_uses,
)

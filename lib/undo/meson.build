undo_proto = custom_target(
  input: 'run.proto',
  output: ['run.pb-c.c', 'run.pb-c.h'],
  command: protoc,
)

undo_dep = declare_dependency(
  sources: undo_proto[1],
  link_with: static_library(
    'undo',
    'amend.c',
    'apply.c',
    'decide.c',
    'git.c',
    'place.c',
    'prune.c',
    'restore.c',
    'run.c',
    'show.c',
    'survey.c',
    undo_proto,
    dependencies: [diff_dep, journal_dep],
  ),
  dependencies: [diff_dep, journal_dep],
)

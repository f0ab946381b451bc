journal_dep = declare_dependency(
  link_with: static_library(
    'journal',
    'contents.c',
    'inspect.c',
    'journal.c',
    'load.c',
    'observe.c',
    'record.c',
    dependencies: base_dep,
  ),
  dependencies: base_dep,
)

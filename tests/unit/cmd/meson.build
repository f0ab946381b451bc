unit_tests += [
  ['check-advice', files('advice.c', '../../../cmd/bulkhead/check/x86/advice.c'), base_dep],
]

cli_includes = declare_dependency(include_directories: '../../../cmd/bulkhead')
unit_tests += [
  ['do-profile', files('profile.c', '../../../cmd/bulkhead/cli.c', '../../../cmd/bulkhead/do/profile_flags.c'), [cli_includes, diff_dep, profile_dep, runc_dep]],
  ['do-repository', files('repository.c'), [view_dep, plain_programs_dep]],
  ['do-view', files('view.c'), view_dep],
]

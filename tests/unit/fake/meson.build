# Linked whole, so that the linker takes vm.h's functions from here and not from lib/vm.
fake_uses = [cmocka, jail_dep, vm_dep]
fake_dep = declare_dependency(
  link_whole: static_library(
    'fake',
    'agent.c',
    'clone.c',
    'job.c',
    'process.c',
    'script.c',
    'snapshot.c',
    'time.c',
    'vm.c',
    dependencies: fake_uses,
    include_directories: '..',
    build_by_default: false,
  ),
  link_args: [
    '-Wl,--wrap=clock_gettime,--wrap=poll,--wrap=pthread_cond_clockwait',
    '-Wl,--wrap=pthread_mutex_clocklock,--wrap=clone',
  ],
  dependencies: fake_uses,
)

# The host's side too, for tests that run a whole sandbox.
fake_host_dep = declare_dependency(
  link_whole: static_library(
    'fake_host',
    'host.c',
    dependencies: [cmocka, sandbox_dep],
    include_directories: '..',
    build_by_default: false,
  ),
  dependencies: fake_dep,
)

# Finds our own programs in the plain build's folder.
plain_programs_dep = declare_dependency(
  sources: files('programs.c'),
  link_args: '-Wl,--wrap=programs_find',
)

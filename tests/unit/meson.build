# Mirrors the source. Each folder adds [name, sources, dependencies] to unit_tests, and to
# threaded_tests the names of those that also run under ThreadSanitizer.
unit_tests = []
threaded_tests = []
subdir('fake')
foreach folder : [
  'agent',
  'base',
  'cgroup',
  'checkpoint',
  'cmd',
  'copy',
  'diff',
  'disk',
  'enforce',
  'front',
  'fs',
  'gate',
  'git',
  'guest',
  'image',
  'hack',
  'jail',
  'json',
  'mounts',
  'named',
  'net',
  'oci',
  'policy',
  'relay',
  'resources',
  'review',
  'runc',
  'sandbox',
  'serve',
  'shim',
  'store',
  'supervisor',
  'ttrpc',
  'undo',
  'virtio',
  'vm',
  'vmm',
]
  subdir(folder)
endforeach

foreach unit : unit_tests
  test(
    unit[0],
    executable(
      unit[0],
      unit[1],
      dependencies: [cmocka, unit[2]],
      include_directories: '.',
      build_by_default: false,
    ),
    env: {
      'PLAIN_BUILD': meson.project_source_root() / 'build',
      'TEST_DATA': meson.project_source_root() / 'tests/data',
    },
    timeout: 300,
    suite: unit[0] in threaded_tests ? 'threads' : [],
  )
endforeach

# Mirrors the source. Each folder adds [name, sources, dependencies] to unit_tests.
unit_tests = []
foreach folder : [
  'agent',
  'base',
  'cgroup',
  'checkpoint',
  'cmd',
  'disk',
  'enforce',
  'fs',
  'gate',
  'guest',
  'jail',
  'json',
  'mounts',
  'net',
  'oci',
  'policy',
  'relay',
  'resources',
  'runc',
  'sandbox',
  'shim',
  'store',
  'ttrpc',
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
    env: {'TEST_DATA': meson.project_source_root() / 'tests/data'},
    timeout: 300,
  )
endforeach

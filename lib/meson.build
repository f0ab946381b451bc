lib_include = include_directories('.')

# The command of a custom_target that turns X/NAME.proto into X/NAME.pb-c.[ch].
protoc = [
  find_program('protoc-c'),
  '--proto_path=@SOURCE_ROOT@/lib',
  '--c_out=' + meson.current_build_dir(),
  '@INPUT@',
]

# Each layer uses only those above it in this list.
subdir('base')
subdir('oci')
subdir('rpc')
subdir('jail')
subdir('cgroup')
subdir('policy')
subdir('net')
subdir('fs')
subdir('virtio')
subdir('vm')
subdir('sandbox')

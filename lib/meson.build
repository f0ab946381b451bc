lib_include = include_directories('.')

# The command of a custom_target that turns X/NAME.proto into X/NAME.pb-c.[ch].
protoc = [
  find_program('protoc-c'),
  '--proto_path=@SOURCE_ROOT@/lib',
  '--c_out=' + meson.current_build_dir(),
  '@INPUT@',
]

# Each folder comes after those that it uses.
subdir('base')
subdir('copy')
subdir('json')
subdir('oci')
subdir('ttrpc')
subdir('policy')
subdir('protocol')
subdir('jail')
subdir('disk')
subdir('journal')
subdir('cgroup')
subdir('store')
subdir('image')
subdir('net')
subdir('relay')
subdir('guest')
subdir('vm')
subdir('settings')
subdir('profile')
subdir('confined')
subdir('diff')
subdir('undo')
subdir('git')
subdir('review')
subdir('resources')
subdir('mounts')
subdir('enforce')
subdir('network')
subdir('checkpoint')
subdir('sandbox')
subdir('runc')
subdir('supervisor')
subdir('named')
subdir('fs')
subdir('virtio')
subdir('vmm')

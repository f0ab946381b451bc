manifest_proto = custom_target(
  input: 'manifest.proto',
  output: ['manifest.pb-c.c', 'manifest.pb-c.h'],
  command: [
    find_program('protoc-c'),
    '--proto_path=@CURRENT_SOURCE_DIR@',
    '--proto_path=@SOURCE_ROOT@/lib',
    '--c_out=@OUTDIR@',
    '@INPUT@',
  ],
)

unpack_uses = [
  protocol_dep,
  dependency('com_err'),
  dependency('ext2fs', version: '>= 1.46'),
  dependency('libarchive'),
  dependency('libcrypto', version: '>= 3.0'),
]
unpack_dep = declare_dependency(
  include_directories: '.',
  sources: manifest_proto[1],
  link_with: static_library(
    'unpack',
    'digest.c',
    'ext4.c',
    'ext4_io.c',
    'inodes.c',
    'manifest.c',
    'reader.c',
    'tree.c',
    'unpack.c',
    manifest_proto,
    dependencies: unpack_uses,
  ),
  dependencies: unpack_uses,
)

executable(
  'bulkhead-unpack',
  'main.c',
  dependencies: [jail_dep, unpack_dep],
  install: true,
  install_dir: libexec_dir,
)

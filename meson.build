project(
  'bulkhead',
  'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: [
    'c_std=gnu11',
    'warning_level=2',
    'werror=true',
    'buildtype=debugoptimized',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DBULKHEAD_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wvla',
    '-Wno-missing-field-initializers',
    '-Wno-unterminated-string-initialization',
    '-Wno-unused-parameter',
    '-fcf-protection',
    '-fdata-sections',
    '-ffunction-sections',
    '-fstack-clash-protection',
    '-fstack-protector-strong',
  ),
  language: 'c',
)
# Fortification needs the optimiser, and hides the calls that sanitizers intercept.
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now,--gc-sections', language: 'c')

libcap = dependency('libcap')
libmnl = dependency('libmnl')
libseccomp = dependency('libseccomp')
libyajl = dependency('yajl')
protobuf = dependency('libprotobuf-c')
threads = dependency('threads')
xxhash_header = dependency('libxxhash').partial_dependency(compile_args: true)

libexec_dir = get_option('libexecdir') / 'bulkhead'

subdir('lib')
subdir('agent')
subdir('cmd')
subdir('shim')
subdir('tests')

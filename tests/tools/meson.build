# Programs that tests copy into containers, so they are static.
if get_option('b_sanitize') == 'none'
  executable(
    'shuffle',
    'shuffle.c',
    include_directories: lib_include,
    link_args: '-static-pie',
  )
endif

# It runs among the files of any image, so it needs no library, and a static program has no sanitizer.
executable(
  'bulkhead-sudo',
  'main.c',
  link_args: ['-static-pie', '-s'],
  override_options: ['b_sanitize=none', 'b_coverage=false'],
  install: true,
  install_dir: libexec_dir,
)

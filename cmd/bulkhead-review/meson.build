executable(
  'bulkhead-review',
  'main.c',
  'report.c',
  'verdicts.c',
  dependencies: [json_dep, review_dep],
  install: true,
  install_dir: libexec_dir,
)

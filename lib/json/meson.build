# A program loads yajl only if it calls these files.
json_dep = declare_dependency(
  link_with: static_library(
    'json',
    'decode.c',
    'encode.c',
    'span.c',
    'tree.c',
    'value.c',
    dependencies: [base_dep, libyajl],
  ),
  dependencies: base_dep,
)

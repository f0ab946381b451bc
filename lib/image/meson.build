image_dep = declare_dependency(
  link_with: static_library(
    'image',
    'pull.c',
    'skopeo.c',
    'source.c',
    'unpacker.c',
    dependencies: store_dep,
  ),
  dependencies: store_dep,
)

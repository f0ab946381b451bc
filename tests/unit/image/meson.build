unit_tests += [
  ['image-source', files('source.c'), image_dep],
  ['image-tree', files('tree.c'), unpack_dep],
]

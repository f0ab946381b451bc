foreach name : ['confined', 'feed', 'locks', 'mapped', 'protect', 'serve']
  unit_tests += [['fs-' + name, files(name + '.c', 'kernel.c'), [fs_dep, jail_dep]]]
endforeach

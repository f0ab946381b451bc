foreach name : ['confined', 'feed', 'hold', 'locks', 'mapped', 'owners', 'protect', 'serve', 'superblocks']
  unit_tests += [['fs-' + name, files(name + '.c', 'kernel.c'), [fs_dep, jail_dep]]]
endforeach

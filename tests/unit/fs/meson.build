foreach name : ['confined', 'feed', 'hold', 'journal', 'locks', 'mapped', 'owners', 'protect', 'public', 'serve', 'superblocks']
  unit_tests += [['fs-' + name, files(name + '.c', 'kernel.c'), [fs_dep, jail_dep]]]
endforeach

foreach name : ['apply', 'runs', 'show']
  unit_tests += [
    ['undo-' + name, files(name + '.c', 'workspace.c'), [undo_dep, plain_programs_dep]],
  ]
endforeach

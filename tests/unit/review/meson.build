foreach name : ['history', 'settle', 'survey', 'verdicts']
  unit_tests += [['review-' + name, files(name + '.c'), [review_dep, plain_programs_dep]]]
endforeach

review_proto = custom_target(
  input: 'record.proto',
  output: ['record.pb-c.c', 'record.pb-c.h'],
  command: protoc,
)

review_uses = [diff_dep, git_dep, policy_dep, undo_dep]
review_dep = declare_dependency(
  sources: review_proto[1],
  link_with: static_library(
    'review',
    'apply.c',
    'changes.c',
    'files.c',
    'indexes.c',
    'judge.c',
    'judge_git.c',
    'landmarks.c',
    'ledgers.c',
    'record.c',
    'review.c',
    'survey.c',
    'survey_git.c',
    'survey_home.c',
    review_proto,
    dependencies: review_uses,
  ),
  dependencies: review_uses,
)

# The test tools themselves, which must not let a test pass that proved nothing.
load lib/helpers

@test "refute takes only the status that it expects" {
	refute grep absent /dev/null
	refute '-[23]' sh -c 'exit 3'
	run -1 refute true
	run -1 refute no-such-program
	run -1 refute grep absent no-such-file
	assert_contains "$output" 'expected status 1, not 2'
}

# run_jobs SCRIPT: runs it between the start of the jobs and their summary.
run_jobs() {
	CI='' bash -euc ". '$TOP/hack/lib/jobs.sh'; start_jobs logs; $1; finish_jobs; summarize_jobs"
}

@test "a job fails if it reports no test, or if it fails after its last one" {
	run -1 run_jobs 'add_job silent true; add_job late sh -c "echo ok 1; exit 3"; add_check good printf text; add_check bad false'
	assert_lines "$(grep -E '^[a-z]+: ' <<<"$output" | sort)" 'bad: exit status 1' 'late: exit status 3' 'silent: reported no test'
	assert_equal "${lines[-1]}" '2 passed, 3 failed'
}

@test "the summary names the ten slowest jobs" {
	run -0 run_jobs 'for n in {1..12}; do echo "ok 1" >logs/job$n.log; record_job job$n 0 $n; done'
	assert_lines "$(awk '/^ +job/ { print $1 }' <<<"$output")" job{12..3}
}

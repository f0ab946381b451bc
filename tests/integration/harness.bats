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

@test "a row of the matrix keeps each test's last result, and names the files that did not end" {
	mkdir 1 2
	printf 'lab\t%s.bats\n' cut mended never redone spoiled >plan
	printf '%s\n' '# mended.bats' 1..2 'ok 1 one in 5ms # skip why' 'not ok 2 two in 5ms' '# redone.bats' 1..1 'not ok 1 gone' \
		'# spoiled.bats' 1..1 'not ok 1 setup_file failed' '# cut.bats' 1..2 'not ok 1 first' >1/lab-1.log
	printf '%s\n' '# mended.bats' 1..1 'ok 1 two in 9ms' >2/lab-failed.log
	printf '%s\n' '# redone.bats' 1..1 'ok 1 new' >2/lab-1.log
	run -0 bash -c ". '$TOP/hack/lib/verdicts.sh'; verdicts ."
	assert_lines "${output//$'\t'/ }" 'failed lab cut.bats first' 'passed lab mended.bats two' 'passed lab redone.bats new' \
		'skipped lab mended.bats one' 'unreached lab '{cut,never,spoiled}.bats
}

@test "the summary names the ten slowest jobs" {
	run -0 run_jobs 'for n in {1..12}; do echo "ok 1" >logs/job$n.log; record_job job$n 0 $n; done'
	assert_lines "$(awk '/^ +job/ { print $1 }' <<<"$output")" job{12..3}
}

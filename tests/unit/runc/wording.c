#include "runc/wording.h"

#include "unit.h"

static void assert_worded(struct bh_err err, enum runc_operation operation, const char *expected)
{
	runc_word_error(&err, operation);
	assert_string_equal(err.text, expected);
}

static void one_state_is_worded_for_each_operation(void **unused)
{
	struct bh_err err;

	assert_int_equal(bh_refuse_because(&err, BH_REASON_STOPPED, EBUSY, "ours"), -EBUSY);
	assert_worded(err, RUNC_OTHER, "container not running");
	assert_worded(err, RUNC_START, "cannot start a container that has stopped");
	assert_worded(err, RUNC_EXEC, "cannot exec in a stopped container");
	assert_worded(err, RUNC_RESUME, "container not paused");
	err.reason = BH_REASON_NO_CONTAINER;
	assert_worded(err, RUNC_EXEC, "container does not exist");
}

static void our_own_failure_does_not_read_as_a_missing_command(void **unused)
{
	struct bh_err err;

	bh_err_set(&err, ENOENT, true, "QEMU said \"Permission denied\", then open vmlinux");
	assert_worded(err, RUNC_CREATE,
		      "QEMU said \"access refused\", then open vmlinux: it is missing");
	assert_worded(err, RUNC_OTHER, err.text);
}

static void the_callers_fault_keeps_the_phrase_that_docker_reads(void **unused)
{
	struct bh_err err;

	bh_err_set(&err, ENOENT, true, "stat /data");
	bh_blame_caller(&err);
	assert_worded(err, RUNC_CREATE, "stat /data: no such file or directory");

	bh_err_set(&err, EACCES, true, "\"/x\"");
	err.kind = BH_ERR_PROGRAM_NOT_EXECUTABLE;
	err.reason = BH_REASON_LAUNCH_FAILED;
	assert_worded(err, RUNC_EXEC,
		      "unable to start container process: exec: \"/x\": permission denied");
}

static void an_older_supervisors_sentence_passes_unchanged(void **unused)
{
	struct bh_err err = { EIO, BH_ERR_UNKNOWN, .text = "exec: \"/x\": permission denied" };

	assert_worded(err, RUNC_EXEC, err.text);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_state_is_worded_for_each_operation),
		cmocka_unit_test(our_own_failure_does_not_read_as_a_missing_command),
		cmocka_unit_test(the_callers_fault_keeps_the_phrase_that_docker_reads),
		cmocka_unit_test(an_older_supervisors_sentence_passes_unchanged),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

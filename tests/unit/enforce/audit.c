#include "../policy/layer.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "enforce/audit.h"

struct bench {
	char *path;
	struct policy *policy;
	struct audit *audit;
	int notice_fd;
	struct bh_buf log, notices;
};

static int open_bench(void **state)
{
	struct bench *bench = *state = bh_new(struct bench);
	bh_auto(bh_freep) char *json = NULL;
	struct bh_err err;

	bench->path = bh_format("%s/audit.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	close(mkstemp(bench->path));
	json = bh_format(
		"{\"version\": 1, \"audit\": \"%s\", \"secrets\": [{\"host\": \"a.test\", "
		"\"header\": \"X\", \"prefix\": \"Bearer \", \"from_env\": \"THE_TOKEN\"}]}",
		bench->path);
	setenv("THE_TOKEN", "S3cret", 1);
	bench->policy = policy_new();
	add_layer(bench->policy, POLICY__ROLE__INSTALLED, "p", json);
	bench->notice_fd = memfd_create("notices", MFD_CLOEXEC);
	return policy_read_secrets(bench->policy, &err) ||
	       audit_open(bench->policy, "box", bench->notice_fd, &bench->audit, &err);
}

/* Closes the audit, and returns its log. */
static const char *finish(struct bench *bench)
{
	struct bh_err err;

	audit_close(bh_take(&bench->audit));
	lseek(bench->notice_fd, 0, SEEK_SET);
	assert_int_equal(bh_read_fd(bench->notice_fd, BH_MIB, &bench->notices, &err), 0);
	assert_int_equal(bh_read_file(AT_FDCWD, bench->path, 64 * BH_MIB, &bench->log, &err), 0);
	return bh_buf_text(&bench->log);
}

static int close_bench(void **state)
{
	struct bench *bench = *state;

	audit_close(bench->audit);
	policy_free(bench->policy);
	unlink(bench->path);
	close(bench->notice_fd);
	bh_buf_free(&bench->log);
	bh_buf_free(&bench->notices);
	free(bench->path);
	free(bench);
	return 0;
}

static size_t occurrences(const char *text, const char *part)
{
	size_t count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

static void a_guests_text_stays_on_its_line_and_off_the_terminal(void **state)
{
	struct bench *bench = *state;
	struct audit_event event = { AUDIT_WRITE_REFUSED,
				     .path = "a\"}\n{\"event\":\"exit\"\x1b[2J\xff" };
	const char *log;

	audit_record(bench->audit, &event);
	audit_record(bench->audit, &event);
	log = finish(bench);
	assert_int_equal(occurrences(log, "\n"), 2);
	assert_contains(log,
			"\"path\":\"a\\\"}\\n{\\\"event\\\":\\\"exit\\\"\\u001B[2J\xef\xbf\xbd\"}");
	assert_string_equal(
		bh_buf_text(&bench->notices),
		"bulkhead: refused a change to a\"}?{\"event\":\"exit\"?[2J?: the policy forbids it\n");
}

static void a_secret_is_blotted_out_wherever_it_turns_up(void **state)
{
	struct bench *bench = *state;

	audit_record(bench->audit,
		     &(struct audit_event){ AUDIT_LOOKUP_REFUSED, .host = "s3cret.test" });
	assert_contains(finish(bench), "\"host\":\"******.test\"");
	assert_contains(bh_buf_text(&bench->notices), "******.test");
}

static void a_flood_is_counted_and_hides_no_other_kind(void **state)
{
	struct bench *bench = *state;
	bh_auto(bh_message_freep) Supervisor__V1__Violations *batch = NULL;
	size_t lines, counted = 0;
	const char *log;

	for (int i = 0; i < 20000; i++)
		audit_record(bench->audit,
			     &(struct audit_event){ AUDIT_LOOKUP_REFUSED, .host = "a.test" });
	audit_record(bench->audit,
		     &(struct audit_event){ AUDIT_CONNECT_REFUSED, .host = "b.test", .port = 1 });
	batch = audit_await_violations(bench->audit, 0, 0);
	assert_int_equal(batch->count, 20001);
	assert_string_equal(batch->latest[batch->n_latest - 1]->host, "b.test");

	log = finish(bench);
	lines = occurrences(log, "\"event\":\"lookup_refused\"");
	for (const char *at = log; (at = strstr(at, "\"count\":")); at++)
		counted += strtoul(at + strlen("\"count\":"), NULL, 10);
	assert_in_range(lines, 200, 2000);
	assert_int_equal(lines + counted, 20000);
	assert_contains(log, "\"host\":\"b.test\",\"port\":1}");
}

/* Another thread may hold the sandbox, and so the log, when the supervisor exits. */
static void a_flood_is_counted_by_the_sandboxs_end(void **state)
{
	struct bench *bench = *state;
	struct bh_err err;
	size_t counted;

	for (int i = 0; i < 20000; i++)
		audit_record(bench->audit,
			     &(struct audit_event){ AUDIT_LOOKUP_REFUSED, .host = "a.test" });
	audit_end(bench->audit);
	assert_int_equal(bh_read_file(AT_FDCWD, bench->path, 64 * BH_MIB, &bench->log, &err), 0);
	counted = occurrences(bh_buf_text(&bench->log), "\"event\":\"lookup_refused\"");
	for (const char *at = bh_buf_text(&bench->log); (at = strstr(at, "\"count\":")); at++)
		counted += strtoul(at + strlen("\"count\":"), NULL, 10);
	assert_int_equal(counted, 20000);
}

static void each_command_hears_of_a_refusal_once_and_of_a_quiet_one_never(void **state)
{
	const struct audit_event refusal = { AUDIT_LOOKUP_REFUSED, .host = "b.test" };
	struct bench *bench = *state;

	for (int i = 0; i < 4; i++) {
		if (i % 2 == 0)
			audit_record(bench->audit, &(struct audit_event){ AUDIT_EXEC });
		audit_record(bench->audit, &refusal);
	}
	audit_record(bench->audit,
		     &(struct audit_event){ AUDIT_CONNECT_REFUSED, .port = 3000, .quiet = true });
	assert_contains(finish(bench), "\"port\":3000");
	assert_int_equal(occurrences(bh_buf_text(&bench->notices), "b.test"), 2);
	assert_int_equal(occurrences(bh_buf_text(&bench->notices), "\n"), 2);
}

static void drain(int fd, struct bh_buf *out)
{
	for (ssize_t size; (size = read(fd, bh_buf_reserve(out, BH_KIB), BH_KIB)) > 0;)
		bh_buf_commit(out, size);
}

static void a_pipe_that_nobody_reads_holds_nothing_up_and_its_loss_is_counted(void **state)
{
	struct bench *bench = *state;
	bh_auto(bh_freep) char *text = bh_format("%01000d", 0);
	const struct audit_event longer_than_pipe_buf = {
		AUDIT_EXIT, text, .host = text, .address = text, .path = text, .reason = text,
	};
	bh_auto(bh_closep) int reader_fd = -1;
	const char *log, *lost;
	struct bh_err err;

	audit_close(bh_take(&bench->audit));
	assert_int_equal(unlink(bench->path) || mkfifo(bench->path, 0600), 0);
	reader_fd = open(bench->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	assert_int_equal(audit_open(bench->policy, "box", bench->notice_fd, &bench->audit, &err),
			 0);
	for (int i = 0; i < 500; i++)
		audit_record(bench->audit, &longer_than_pipe_buf);
	drain(reader_fd, &bench->log);
	audit_record(bench->audit, &(struct audit_event){ AUDIT_TIMEOUT });
	drain(reader_fd, &bench->log);

	log = bh_buf_text(&bench->log);
	assert_int_equal(occurrences(log, "{\"version\""), occurrences(log, "}\n"));
	lost = strstr(log, "\"event\":\"lost\",\"count\":");
	assert_non_null(lost);
	assert_int_equal(occurrences(log, "\"event\":\"exit\"") +
				 strtoul(strstr(lost, "count\":") + strlen("count\":"), NULL, 10),
			 500);
	assert_contains(lost, "\"event\":\"timeout\"");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			a_guests_text_stays_on_its_line_and_off_the_terminal, open_bench,
			close_bench),
		cmocka_unit_test_setup_teardown(a_secret_is_blotted_out_wherever_it_turns_up,
						open_bench, close_bench),
		cmocka_unit_test_setup_teardown(a_flood_is_counted_and_hides_no_other_kind,
						open_bench, close_bench),
		cmocka_unit_test_setup_teardown(a_flood_is_counted_by_the_sandboxs_end, open_bench,
						close_bench),
		cmocka_unit_test_setup_teardown(
			each_command_hears_of_a_refusal_once_and_of_a_quiet_one_never, open_bench,
			close_bench),
		cmocka_unit_test_setup_teardown(
			a_pipe_that_nobody_reads_holds_nothing_up_and_its_loss_is_counted,
			open_bench, close_bench),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

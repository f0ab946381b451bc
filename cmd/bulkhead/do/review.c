/* Has the changes to all that the host obeys held during a run, and settled after it. */
#include "protocol/review.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/process.h"
#include "base/spawn.h"
#include "do/plan.h"
#include "protocol/held.h"
#include "settings/programs.h"

#define LIST_SIZE_MAX (16 * BH_MIB)

/* Says that a run has begun, until the supervisor does. */
static int lock_fd = -1;

static void add_writable_mounts(const Store__Sandbox *sandbox, char ***words, size_t *count)
{
	for (size_t i = 0; i < sandbox->n_mounts; i++) {
		const Oci__Mount *mount = sandbox->mounts[i];
		bh_auto(bh_freep) char *source = realpath(mount->source, NULL);

		if (source && access_is_writable(mount))
			bh_strings_add(words, count, source);
	}
}

/* A signal from the terminal is meant for the command, and must not cut the settling short. */
static int spawn(char **argv, int out_fd, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = NULL;
	bh_auto(bh_closep) int pidfd = -1;
	int status;

	if (programs_find(REVIEW_PROGRAM, &path, err) < 0 ||
	    bh_spawn_program(
		    &(struct bh_program){ .path = path,
					  .argv = argv,
					  .envp = environ,
					  .fds = (int[]){ BH_FD_NULL, out_fd, STDERR_FILENO },
					  .fd_count = 3,
					  .new_session = true,
					  .dies_with_thread = true },
		    &pidfd, err) < 0)
		return bh_err_result(err);
	status = bh_process_reap(pidfd);
	return status ? bh_refuse(err, EIO, REVIEW_PROGRAM " ended with status %d", status) : 0;
}

static int run_task(const struct do_plan *plan, const char *task, int out_fd, struct bh_err *err)
{
	const char *first[] = { REVIEW_PROGRAM, task, plan->data.settings->data_dir,
				plan->workspace };
	char **argv = NULL;
	size_t count = 0;
	int result;

	for (size_t i = 0; i < bh_countof(first); i++)
		bh_strings_add(&argv, &count, first[i]);
	if (bh_streq(task, REVIEW_BEGIN))
		add_writable_mounts(plan->sandbox, &argv, &count);
	bh_strings_add(&argv, &count, NULL);
	result = spawn(argv, out_fd, err);
	while (count > 0)
		free(argv[--count]);
	free(argv);
	return result;
}

/* If the host obeys the whole workspace, git must still be able to work in it. */
static void hold(const struct do_plan *plan, const char *path)
{
	Policy__File *policy = plan->sandbox->policy;

	if (!bh_streq(path, plan->workspace)) {
		bh_strings_add(&policy->hold_paths, &policy->n_hold_paths, path);
		return;
	}
	fputs("bulkhead: your settings lead to the workspace itself, so every change will be held\n",
	      stderr);
	free(policy->hold_outside);
	policy->hold_outside = bh_format("%s/.git", path);
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	plan->sandbox->policy->has_hold = plan->sandbox->policy->hold = true;
	return 0;
}

static int before(struct do_plan *plan, struct bh_err *err)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = HELD_LOCK_OFFSET, .l_len = 1 };
	bh_auto(bh_closep) int list_fd = memfd_create("hold", MFD_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	struct bh_reader paths;

	if (!plan->visit.first)
		return 0;
	if (list_fd < 0)
		return bh_fail(err, errno, "create a file in memory");
	if (run_task(plan, REVIEW_BEGIN, list_fd, err) < 0 || lseek(list_fd, 0, SEEK_SET) < 0 ||
	    bh_read_fd(list_fd, LIST_SIZE_MAX, &list, err) < 0)
		return bh_wrap(err, "find the files that the host obeys");
	paths = (struct bh_reader){ list.data, list.size };
	for (const char *path; paths.left > 0 && (path = bh_read_string(&paths));)
		hold(plan, path);
	lock_fd = open(plan->workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	fcntl(lock_fd, F_OFD_SETLK, &lock);
	return 0;
}

static int after(struct do_plan *plan, struct bh_err *err)
{
	bh_closep(&lock_fd);
	if (run_task(plan, REVIEW_END, BH_FD_NULL, err) < 0)
		return bh_wrap(err, "the held changes are not settled, so run `bulkhead review`");
	return 0;
}

const struct do_step do_review_step = { .prepare = prepare, .before = before, .after = after };

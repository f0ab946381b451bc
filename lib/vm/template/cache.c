/* Finds the template that a start needs, or makes it. */
#include "vm/template/cache.h"

#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "protocol/agent.pb-c.h"
#include "vm/template/trial.h"

#define FAILURE_MARK "failed"
#define RETRY_AFTER_S 60
#define LOCK_POLL_MS 20
#define CANCEL_POLL_MS 100
#define REJECT_WAIT_MS 200 /* for a lock that is only held for a look */
#define TEMPLATES_KEPT 32
/* No supervisor uses it, so no clone meets what is left of its connection. */
#define PROBE_PORT UINT32_C(0xfffffff0)

/* The place in the cache for one recipe. */
struct slot {
	struct bh_buf recipe;
	char name[MANIFEST_NAME_SIZE];
	int dir_fd;
};

static void slot_close(struct slot *slot)
{
	/* By name, since a child that another thread has forked may share the descriptor. */
	if (slot->dir_fd >= 0)
		flock(slot->dir_fd, LOCK_UN);
	bh_closep(&slot->dir_fd);
	bh_buf_free(&slot->recipe);
}

static int open_cache(const char *path, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct stat cache;

	if (fd < 0 && errno == ENOENT) {
		if (bh_make_dirs(path, 0700, err) < 0)
			return bh_err_result(err);
		fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	}
	if (fd < 0 || fstat(fd, &cache) < 0)
		return bh_fail(err, errno, "open %s", path);
	if (cache.st_uid != geteuid() || cache.st_mode & (S_IWGRP | S_IWOTH))
		return bh_refuse(err, EPERM, "another user can write to %s", path);
	return bh_take_fd(&fd);
}

static int slot_open(struct slot *slot, const struct vm_config *config, struct bh_err *err)
{
	bh_auto(bh_closep) int cache_fd = open_cache(config->template_dir, err);

	slot_close(slot);
	if (cache_fd < 0 || manifest_add_recipe(&slot->recipe, config, err) < 0)
		return bh_err_result(err);
	manifest_name(&slot->recipe, slot->name);
	if (mkdirat(cache_fd, slot->name, 0700) == 0 || errno == EEXIST)
		slot->dir_fd = openat(cache_fd, slot->name,
				      O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (slot->dir_fd < 0)
		return bh_fail(err, errno, "open %s/%s", config->template_dir, slot->name);
	return 0;
}

static int check_cancelled(const struct vm_config *config, struct bh_err *err)
{
	if (config->is_cancelled && config->is_cancelled(config->context))
		return bh_refuse(err, ECANCELED, "the launch was cancelled");
	return 0;
}

static int slot_lock(struct slot *slot, const struct vm_config *config, int timeout_ms,
		     struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);

	while (flock(slot->dir_fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return bh_fail(err, errno, "lock template %s", slot->name);
		if (bh_left_ms(deadline_ms) == 0)
			return bh_refuse(err, ETIMEDOUT, "template %s is still being made",
					 slot->name);
		if (check_cancelled(config, err) < 0)
			return bh_err_result(err);
		poll(NULL, 0, LOCK_POLL_MS);
	}
	return 0;
}

static bool open_files(int dir_fd, int flags, struct template_files *files)
{
	flags |= O_NOFOLLOW | O_CLOEXEC;
	files->memory_fd = openat(dir_fd, TEMPLATE_MEMORY, flags, 0600);
	files->state_fd = files->memory_fd < 0 ? -1 : openat(dir_fd, TEMPLATE_STATE, flags, 0600);
	files->pages_fd = files->state_fd < 0 ? -1 : openat(dir_fd, TEMPLATE_PAGES, flags, 0600);
	return files->pages_fd >= 0;
}

bool template_open_sealed(int dir_fd, const struct bh_buf *recipe, struct template_files *out)
{
	bh_auto(template_files_close) struct template_files files = TEMPLATE_FILES_NONE;
	bh_auto(bh_buf_free) struct bh_buf expected = { 0 };
	bh_auto(bh_buf_free) struct bh_buf found = { 0 };
	struct bh_err err;

	bh_buf_append(&expected, recipe->data, recipe->size);
	if (!open_files(dir_fd, O_RDONLY, &files) ||
	    manifest_add_seal(&expected, &files, &err) < 0 ||
	    bh_read_file(dir_fd, TEMPLATE_MANIFEST, expected.size, &found, &err) < 0 ||
	    !bh_streq(bh_buf_text(&found), bh_buf_text(&expected)))
		return false;
	*out = files;
	files = TEMPLATE_FILES_NONE;
	return true;
}

/* Files are unlinked and never rewritten, because running guests have them mapped. */
static void slot_empty(struct slot *slot)
{
	static const char *const names[] = { TEMPLATE_MANIFEST, TEMPLATE_MEMORY, TEMPLATE_STATE,
					     TEMPLATE_PAGES, FAILURE_MARK };
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(names); i++)
		bh_remove_tree(slot->dir_fd, names[i], &err);
}

/*
 * Empties a slot and records why. A disk that has no room for the reason may have some for an empty
 * mark.
 */
static void slot_fail(struct slot *slot, const char *reason)
{
	struct bh_err ignored;

	slot_empty(slot);
	if (bh_replace_file(slot->dir_fd, FAILURE_MARK, reason, strlen(reason), 0600, &ignored) < 0)
		mknodat(slot->dir_fd, FAILURE_MARK, S_IFREG | 0600, 0);
}

static int slot_repeat_failure(const struct slot *slot, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf reason = { 0 };

	bh_read_file(slot->dir_fd, FAILURE_MARK, sizeof(err->text), &reason, err);
	return bh_refuse(err, EAGAIN, "template %s failed a moment ago: %s", slot->name,
			 reason.size ? bh_buf_text(&reason) : "the cache is full");
}

static bool slot_failed_lately(const struct slot *slot)
{
	struct stat mark;

	return fstatat(slot->dir_fd, FAILURE_MARK, &mark, 0) == 0 &&
	       labs(time(NULL) - mark.st_mtime) < RETRY_AFTER_S;
}

/*
 * Waits until the guest has booted. The agent closes a connection that says nothing, which shows
 * that it waits for the next.
 */
static int await_agent(struct vm *vm, const struct vm_config *config, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = vm_connect(vm, PROBE_PORT, AGENT__PORT__PORT_RPC, true, err);
	int timeout_ms = vm_boot_timeout_ms(config);
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	char tail[1024];

	if (fd < 0)
		return vm_explain_failure(vm, err);
	shutdown(fd, SHUT_WR);
	do {
		if (bh_wait_fd(fd, 0, CANCEL_POLL_MS) >= 0)
			return 0;
		if (check_cancelled(config, err) < 0)
			return bh_err_result(err);
	} while (bh_left_ms(deadline_ms) != 0);
	vm_log_tail(vm, tail, sizeof(tail));
	return bh_refuse(err, ETIME, "the guest did not boot within %d s%s%s", timeout_ms / 1000,
			 *tail ? ": " : "", tail);
}

static int boot_and_save(const struct vm_config *config, const struct template_files *files,
			 struct bh_err *err)
{
	bh_auto(vm_freep) struct vm *vm = NULL;

	if (vm_spawn(config, NULL, &vm, err) < 0 || await_agent(vm, config, err) < 0)
		return bh_err_result(err);
	if (vm_save(vm, files, vm_boot_timeout_ms(config), err) < 0)
		return err->code == EPIPE ? vm_explain_failure(vm, err) : bh_err_result(err);
	return 0;
}

/*
 * Boots, saves and tries a template. The processes are no tenant's, so no tenant's cgroup is
 * charged for the pages that they write.
 */
static int write_files(const struct vm_config *config, const struct template_files *files,
		       struct bh_err *err)
{
	struct vm_config plain = *config;
	int64_t began_ms = bh_now_ms();
	int timeout_ms;

	plain.adopt = NULL;
	plain.debug = plain.savable = false;
	plain.for_template = true;
	if (boot_and_save(&plain, files, err) < 0)
		return bh_err_result(err);
	/* However slow the host is, a clone needs less time than the boot did. */
	timeout_ms = (int)(bh_now_ms() - began_ms) + vm_clone_timeout_ms(config);
	return template_trial(&plain, files, timeout_ms, err) < 0 ? bh_wrap(err, "try a clone") : 0;
}

static int slot_fill(struct slot *slot, const struct vm_config *config, struct bh_err *err)
{
	bh_auto(template_files_close) struct template_files files = TEMPLATE_FILES_NONE;
	bh_auto(bh_buf_free) struct bh_buf manifest = { 0 };

	slot_empty(slot);
	if (!open_files(slot->dir_fd, O_RDWR | O_CREAT | O_EXCL, &files))
		return bh_fail(err, errno, "create its files");
	bh_buf_append(&manifest, slot->recipe.data, slot->recipe.size);
	if (write_files(config, &files, err) < 0 || manifest_add_seal(&manifest, &files, err) < 0)
		return bh_err_result(err);
	return bh_replace_file(slot->dir_fd, TEMPLATE_MANIFEST, manifest.data, manifest.size, 0600,
			       err);
}

static int slot_build(struct slot *slot, const struct vm_config *config, struct bh_err *err)
{
	bh_auto(template_list_free) struct template_list removed = { 0 };
	int64_t start_ms = bh_now_ms();

	if (template_prune(config->template_dir, TEMPLATES_KEPT - 1, &removed, err) < 0)
		bh_info("prune templates: %s", err->text);
	if (slot_fill(slot, config, err) < 0) {
		if (err->code == ECANCELED) /* by our caller, or its VM was killed from outside */
			slot_empty(slot);
		else
			slot_fail(slot, err->text);
		return bh_wrap(err, "make template %s", slot->name);
	}
	bh_debug("made template %s in %d ms", slot->name, (int)(bh_now_ms() - start_ms));
	return 0;
}

static bool slot_was_pruned(const struct slot *slot)
{
	struct stat dir;

	return fstat(slot->dir_fd, &dir) == 0 && dir.st_nlink == 0;
}

static int obtain(struct slot *slot, const struct vm_config *config, bool insist,
		  struct template_files *out, struct bh_err *err)
{
	do {
		if (slot_open(slot, config, err) < 0)
			return bh_err_result(err);
		if (template_open_sealed(slot->dir_fd, &slot->recipe, out))
			return 0;
		if (slot_lock(slot, config, vm_boot_timeout_ms(config), err) < 0)
			return bh_err_result(err);
	} while (slot_was_pruned(slot));
	if (template_open_sealed(slot->dir_fd, &slot->recipe, out))
		return 0;
	if (!insist && slot_failed_lately(slot))
		return slot_repeat_failure(slot, err);
	if (slot_build(slot, config, err) < 0)
		return bh_err_result(err);
	if (!template_open_sealed(slot->dir_fd, &slot->recipe, out))
		return bh_refuse(err, ESTALE, "template %s changed as it was made", slot->name);
	return 0;
}

int template_obtain(const struct vm_config *config, struct template_files *out, struct bh_err *err)
{
	bh_auto(slot_close) struct slot slot = { .dir_fd = -1 };

	if (obtain(&slot, config, false, out, err) < 0)
		return bh_err_result(err);
	/* The folder's access time tells template_prune which to keep. */
	futimens(slot.dir_fd,
		 (struct timespec[]){ { .tv_nsec = UTIME_NOW }, { .tv_nsec = UTIME_OMIT } });
	return 0;
}

int template_build(const struct vm_config *config, char name[static MANIFEST_NAME_SIZE],
		   struct bh_err *err)
{
	bh_auto(template_files_close) struct template_files files = TEMPLATE_FILES_NONE;
	bh_auto(slot_close) struct slot slot = { .dir_fd = -1 };

	if (obtain(&slot, config, true, &files, err) < 0)
		return bh_err_result(err);
	memcpy(name, slot.name, sizeof(slot.name));
	return 0;
}

/* Spares a template that was made again, which shows in that the old files are unlinked. */
void template_reject(const struct vm_config *config, const struct template_files *files,
		     const char *reason)
{
	bh_auto(slot_close) struct slot slot = { .dir_fd = -1 };
	struct bh_err err;
	struct stat state;

	if (slot_open(&slot, config, &err) == 0 &&
	    slot_lock(&slot, config, REJECT_WAIT_MS, &err) == 0 &&
	    fstat(files->state_fd, &state) == 0 && state.st_nlink > 0)
		slot_fail(&slot, reason);
}

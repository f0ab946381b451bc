#include "vm/snapshot/working_set.h"

#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "vm/instance.h"

#define FILE_BYTES_MAX (256 * BH_KIB)
#define LIST_TIMEOUT_MS 2000

static int open_file(const struct vm_snapshot *snapshot, int flags)
{
	const char *name = snapshot->machine->working_set;

	return name ? openat(snapshot->dir_fd, name, flags | O_NOFOLLOW | O_CLOEXEC) : -1;
}

void working_set_lend(const struct vm_snapshot *snapshot, struct launch *launch)
{
	bh_auto(bh_closep) int fd = open_file(snapshot, O_RDONLY);
	bh_auto(bh_closep) int copy_fd = memfd_create("working set", MFD_CLOEXEC);

	if (sendfile(copy_fd, fd, NULL, FILE_BYTES_MAX) > 0 && lseek(copy_fd, 0, SEEK_SET) == 0)
		launch->fds[LAUNCH_PAGE_LISTS] = bh_take_fd(&copy_fd);
}

void working_set_prepare(struct vm *vm, const struct vm_snapshot *snapshot)
{
	bh_auto(bh_closep) int fd = open_file(snapshot, O_WRONLY);
	struct stat file;

	if (fstat(fd, &file) < 0 || file.st_size > 0 || file.st_nlink == 1)
		return;
	vm->recorder.file_fd = bh_take_fd(&fd);
	vm->recorder.active = true;
}

/* Needs the call lock. */
static void stop_recording(struct vm *vm)
{
	if (vm->recorder.active)
		close(vm->recorder.file_fd);
	vm->recorder.active = false;
}

/* The VM writes to a file in memory that cannot grow. Needs the call lock. */
static int copy_lists(struct vm *vm, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = memfd_create("working set", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct control_request request = { CONTROL_LIST_PAGES, ++vm->serial };
	off_t size;

	if (fd < 0 || ftruncate(fd, FILE_BYTES_MAX) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return bh_fail(err, errno, "make a file for the lists");
	if (vm_deliver(vm, &request, &(struct bh_fds){ 1, { fd } }, LIST_TIMEOUT_MS, err) < 0)
		return bh_err_result(err);
	size = lseek(fd, 0, SEEK_CUR);
	if (lseek(vm->recorder.file_fd, 0, SEEK_SET) < 0 ||
	    sendfile(vm->recorder.file_fd, fd, &(off_t){ 0 }, size) < 0)
		return bh_fail(err, errno, "store the lists");
	return 0;
}

static void update(struct vm *vm)
{
	bh_guard(&vm->call_lock);
	struct bh_err err;

	if (!vm->recorder.active || copy_lists(vm, &err) == 0)
		return;
	bh_defang(err.text);
	bh_debug("the snapshot's working set stays as it is: %s", err.text);
	stop_recording(vm);
}

/* Any other VM must not wait for the lock, which a snapshot holds for long. */
void vm_update_working_set(struct vm *vm)
{
	if (vm->recorder.active)
		update(vm);
}

void working_set_end(struct vm *vm)
{
	bh_guard(&vm->call_lock);

	stop_recording(vm);
}

/* A guest that soon gets to real work outgrows the lists, and the last that fitted then stay. */
static void *record(void *argument)
{
	static const int pauses_ms[] = { 0, 50, 150, 600, 2200 };
	struct vm *vm = argument;
	struct bh_err why;

	for (size_t i = 0;
	     i < bh_countof(pauses_ms) && !reaper_wait(vm->reaper, pauses_ms[i], &why); i++)
		vm_update_working_set(vm);
	working_set_end(vm);
	return NULL;
}

void vm_record_working_set(struct vm *vm)
{
	struct working_set_recorder *recorder = &vm->recorder;
	bh_guard(&vm->call_lock);
	struct bh_err ignored;

	if (recorder->active)
		recorder->has_thread =
			bh_thread_start(&recorder->thread, record, vm, &ignored) == 0;
}

void working_set_join(struct vm *vm)
{
	if (vm->recorder.has_thread) {
		reaper_kill(vm->reaper);
		pthread_join(vm->recorder.thread, NULL);
	}
	stop_recording(vm);
}

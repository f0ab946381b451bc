/* Stands in for lib/vm/snapshot/snapshot.h. The fake VM can be neither saved nor restored. */
#include "vm/snapshot/snapshot.h"

static int refuse(struct bh_err *err)
{
	return bh_refuse(err, ENOTSUP, "the fake VM has no snapshots");
}

int vm_resume(struct vm *vm, struct bh_err *err)
{
	return refuse(err);
}

int vm_snapshot_open(int dir_fd, const char *machine_file, struct vm_snapshot **out,
		     struct bh_err *err)
{
	return refuse(err);
}

void vm_snapshot_free(struct vm_snapshot *snapshot)
{
}

int vm_snapshot_check_host(const struct vm_snapshot *snapshot, enum vm_engine engine,
			   struct bh_err *err)
{
	return refuse(err);
}

int vm_restore(const struct vm_config *config, const struct vm_snapshot *snapshot, struct vm **out,
	       struct bh_err *err)
{
	return refuse(err);
}

int vm_load_devices(struct vm *vm, struct bh_err *err)
{
	return refuse(err);
}

int vm_pause(struct vm *vm, struct bh_err *err)
{
	return refuse(err);
}

int vm_snapshot_save(struct vm *vm, int dir_fd, const struct bh_buf *owner,
		     struct vm_snapshot_files *out, struct bh_err *err)
{
	return refuse(err);
}

bool vm_snapshot_retains(const struct vm *vm, const char *file)
{
	return false;
}

void vm_snapshot_files_free(struct vm_snapshot_files *files)
{
}

void vm_record_working_set(struct vm *vm)
{
}

void vm_update_working_set(struct vm *vm)
{
}

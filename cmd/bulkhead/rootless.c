#include "rootless.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "oci/spec.h"

int rootless_enter(struct bh_err *err)
{
	bh_auto(bh_freep) char *uid_map = bh_format("0 %u 1", geteuid());
	bh_auto(bh_freep) char *gid_map = bh_format("0 %u 1", getegid());

	if (geteuid() == 0)
		return 0;
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		bh_err_set(err, errno, true,
			   "make a user namespace, which a user other than root needs");
	else if (bh_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny", err) == 0 &&
		 bh_write_setting(AT_FDCWD, "/proc/self/gid_map", gid_map, err) == 0 &&
		 bh_write_setting(AT_FDCWD, "/proc/self/uid_map", uid_map, err) == 0)
		return 0;
	return bh_err_result(err);
}

int rootless_unshare_mounts(struct bh_err *err)
{
	if (rootless_enter(err) < 0)
		return bh_err_result(err);
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0)
		return bh_fail(err, errno, "make a mount namespace");
	return 0;
}

static int translate(const char *field, Oci__IdMapping **mappings, size_t count, uint32_t own_id,
		     struct bh_err *err)
{
	if (count != 1 || mappings[0]->host_id != own_id || mappings[0]->size != 1)
		return bh_refuse(
			err, ENOTSUP,
			"linux.%s: without root, only your own id (%u) can be mapped; rootless Podman can map more",
			field, own_id);
	mappings[0]->host_id = 0;
	return 0;
}

int rootless_translate(Oci__Spec *spec, struct bh_err *err)
{
	Oci__Linux *linux_ = spec->linux_;

	if (geteuid() == 0)
		return 0;
	if (!oci_find_namespace(spec, "user"))
		return bh_refuse(err, EINVAL, "rootless container requires user namespaces");
	if (translate("uidMappings", linux_->uid_mappings, linux_->n_uid_mappings, geteuid(), err) <
	    0)
		return bh_err_result(err);
	return translate("gidMappings", linux_->gid_mappings, linux_->n_gid_mappings, getegid(),
			 err);
}

int rootless_join(const struct state *state, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Sandbox *sandbox = NULL;
	bh_auto(bh_closep) int pidfd = -1;

	if (geteuid() == 0)
		return 0;
	if (state_load_sandbox(state, &sandbox, err) < 0)
		return bh_err_result(err);
	pidfd = host_process_find(sandbox ? sandbox->supervisor : NULL);
	if (pidfd < 0 || setns(pidfd, CLONE_NEWUSER) < 0)
		return bh_fail(err, pidfd < 0 ? -pidfd : errno,
			       "enter the sandbox's user namespace");
	return 0;
}

#include "agent/container/credentials.h"

#include <grp.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include "oci/names.h"

#define BIT(capability) (UINT64_C(1) << (capability))

static void free_capabilities(cap_t capabilities)
{
	cap_free(capabilities);
}
BH_DEFINE_AUTO(cap_t, free_capabilities)

/* Returns the mask of named capabilities. As the OCI spec asks, unknown names are left out. */
static uint64_t mask_of(char *const *names, size_t count)
{
	uint64_t mask = 0;

	for (size_t i = 0; i < count; i++) {
		int capability = oci_value_of(oci_capabilities, names[i]);

		if (capability >= 0)
			mask |= BIT(capability);
	}
	return mask;
}

#define MASK(process, set)                                                                 \
	((process)->capabilities                                                           \
		 ? mask_of((process)->capabilities->set, (process)->capabilities->n_##set) \
		 : 0)

static void fill(cap_t capabilities, cap_flag_t set, uint64_t mask)
{
	for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
		if (mask & BIT(capability))
			cap_set_flag(capabilities, set, 1, &capability, CAP_SET);
}

static int set_capabilities(const Oci__Process *process, uint64_t also_effective,
			    struct bh_err *err)
{
	bh_auto(free_capabilitiesp) cap_t capabilities = cap_init();
	uint64_t kept = process->no_new_privileges ? 0 : BIT(CAP_SYS_ADMIN);

	fill(capabilities, CAP_PERMITTED, MASK(process, permitted) | kept);
	fill(capabilities, CAP_EFFECTIVE, MASK(process, effective) | also_effective);
	fill(capabilities, CAP_INHERITABLE, MASK(process, inheritable));
	return cap_set_proc(capabilities) < 0 ? bh_fail(err, errno, "unable to apply caps") : 0;
}

static int limit_bounding_set(uint64_t mask, struct bh_err *err)
{
	for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
		if (!(mask & BIT(capability)) && cap_drop_bound(capability) < 0)
			return bh_fail(err, errno, "unable to apply bounding set");
	return 0;
}

static int raise_ambient_set(uint64_t mask, struct bh_err *err)
{
	for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
		if ((mask & BIT(capability)) && cap_set_ambient(capability, CAP_SET) < 0)
			return bh_fail(err, errno, "unable to apply ambient set");
	return 0;
}

static int switch_user(const Oci__User *user, struct bh_err *err)
{
	if (setgroups(user->n_additional_gids, user->additional_gids) < 0)
		return bh_fail(err, errno, "unable to setup user: setgroups");
	if (setresgid(user->gid, user->gid, user->gid) < 0)
		return bh_fail(err, errno, "unable to setup user: setgid %u", user->gid);
	if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setresuid(user->uid, user->uid, user->uid) < 0)
		return bh_fail(err, errno, "unable to setup user: setuid %u", user->uid);
	return 0;
}

int credentials_apply(const Oci__Process *process, struct bh_err *err)
{
	uint64_t ambient =
		MASK(process, ambient) & MASK(process, permitted) & MASK(process, inheritable);

	/* To the kernel, -1 means "as it is", which here would be root. */
	if (process->user->uid == (uid_t)-1 || process->user->gid == (gid_t)-1)
		return bh_refuse(err, EINVAL, "unable to setup user: %u is not an id", (uid_t)-1);
	if (process->no_new_privileges && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return bh_fail(err, errno, "set no_new_privs");
	if (limit_bounding_set(MASK(process, bounding), err) < 0 ||
	    switch_user(process->user, err) < 0 || set_capabilities(process, 0, err) < 0)
		return bh_err_result(err);
	return raise_ambient_set(ambient, err);
}

int credentials_allow_seccomp(const Oci__Process *process, struct bh_err *err)
{
	return process->no_new_privileges ? 0 : set_capabilities(process, BIT(CAP_SYS_ADMIN), err);
}

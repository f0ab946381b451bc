/* Who a jailed thread is, and what it may do as that user. */
#include "jail/jail.h"

#include <sys/capability.h>
#include <sys/prctl.h>

#define NO_ACCOUNT 0x7ffffffe /* nobody's processes could trace one that ran as nobody */
#define NOBODY 65534

/*
 * Drops this thread's supplementary groups. The C library's wrapper would signal every other thread
 * too.
 */
static int drop_groups(struct bh_err *err)
{
	/* EPERM: a user namespace forbids it, or an earlier call took CAP_SETGID. */
	if (getgroups(0, NULL) > 0 && syscall(SYS_setgroups, 0, NULL) < 0 && errno != EPERM)
		return bh_fail(err, errno, "drop supplementary groups");
	return 0;
}

static bool is_permitted(cap_t held, cap_value_t capability)
{
	cap_flag_value_t value = CAP_CLEAR;

	cap_get_flag(held, capability, CAP_PERMITTED, &value);
	return value == CAP_SET;
}

/*
 * Limits the bounding set. Without CAP_SETPCAP it stays as it is, and no_new_privs keeps it out of
 * reach.
 */
static int limit_bounding_set(uint64_t keep, struct bh_err *err)
{
	for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
		if (!(keep & JAIL_CAP(capability)) && cap_drop_bound(capability) < 0)
			return errno == EPERM ? 0 : bh_fail(err, errno, "limit the bounding set");
	return 0;
}

static int set_capabilities(uint64_t keep, struct bh_err *err)
{
	cap_t held = cap_get_proc(), wanted = cap_init();
	int result = 0;

	for (cap_value_t capability = 0; held && capability < cap_max_bits(); capability++) {
		if (keep & JAIL_CAP(capability) && is_permitted(held, capability)) {
			cap_set_flag(wanted, CAP_PERMITTED, 1, &capability, CAP_SET);
			cap_set_flag(wanted, CAP_EFFECTIVE, 1, &capability, CAP_SET);
		}
	}
	/* An empty inheritable set empties the ambient one. */
	if (!held || cap_set_proc(wanted) < 0)
		result = bh_fail(err, errno, "drop capabilities");
	cap_free(held);
	cap_free(wanted);
	return result;
}

int jail_keep_capabilities(uint64_t keep, struct bh_err *err)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return bh_fail(err, errno, "set no_new_privs");
	if (drop_groups(err) < 0 || limit_bounding_set(keep, err) < 0)
		return bh_err_result(err);
	return set_capabilities(keep, err);
}

/*
 * Takes the first unprivileged id that is mapped, if any is. EINVAL means that an id has no
 * mapping.
 */
static bool take_id(int (*set)(id_t, id_t, id_t))
{
	return set(NO_ACCOUNT, NO_ACCOUNT, NO_ACCOUNT) == 0 ||
	       (errno == EINVAL && (set(NOBODY, NOBODY, NOBODY) == 0 || errno == EINVAL));
}

int jail_become_nobody(struct bh_err *err)
{
	if (jail_keep_capabilities(
		    JAIL_CAP(CAP_SETUID) | JAIL_CAP(CAP_SETGID) | JAIL_CAP(CAP_SETPCAP), err) < 0 ||
	    limit_bounding_set(0, err) < 0)
		return bh_err_result(err);
	if (!take_id(setresgid) || !take_id(setresuid))
		return bh_fail(err, errno, "become nobody");
	return set_capabilities(0, err);
}
